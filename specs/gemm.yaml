# Two of DeepBench's matrix products under this machine's roofline: one bound by memory, one by arithmetic.
kind: kernel
min_seconds: 0.5
matrix:
  kernel:
    - {name: gemm, m: 3072, n: 1, k: 1024}
    - {name: gemm, m: 1024, n: 700, k: 512}
