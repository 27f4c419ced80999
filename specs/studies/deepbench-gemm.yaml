# DeepBench: a sample of its matrix products, the last two from inference.
# On a GPU add `--set target=cuda --set 'matrix.precision=[float32, bfloat16, float16]'`.
kind: kernel
matrix:
  kernel:
    - {name: gemm, m: 1760, n: 16, k: 1760}
    - {name: gemm, m: 1760, n: 128, k: 1760}
    - {name: gemm, m: 2560, n: 64, k: 2560}
    - {name: gemm, m: 7680, n: 64, k: 2560}
    - {name: gemm, m: 3072, n: 128, k: 1024, transpose: a}
    - {name: gemm, m: 35, n: 8457, k: 2048}
    - {name: gemm, m: 1024, n: 700, k: 512}
    - {name: gemm, m: 512, n: 16, k: 512, transpose: b}
    - {name: gemm, m: 1760, n: 7133, k: 1760, transpose: b}
    - {name: gemm, m: 5124, n: 9124, k: 2560, transpose: a}
    - {name: gemm, m: 5124, n: 700, k: 2048}
    - {name: gemm, m: 3072, n: 1, k: 1024}
