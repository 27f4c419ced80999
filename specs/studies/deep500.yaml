# Deep500's first level (Ben-Nun et al., 2019): operators, each validated against a reference, in three precisions.
# To set your own beside torch's, vary `operator`.
kind: kernel
matrix:
  kernel:
    - {name: gemm, m: 512, n: 512, k: 512}
    - {name: convolution, w: 28, h: 28, c: 64, n: 4, k: 64, pad: 1}
    - {name: recurrent, cell: lstm, hidden: 256, batch: 16, steps: 25}
    - {name: attention, heads: 8, length: 256, causal: true}
  precision: [float32, bfloat16, float16]
compare: {axis: precision, baseline: float32}
