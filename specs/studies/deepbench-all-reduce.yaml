# DeepBench: summing gradients of its sizes over the ranks of one machine. Read `bus_gb_per_s`.
kind: kernel
kernel: all-reduce
ranks: 2
matrix:
  kernel.floats: [100000, 3097600, 4194304, 6553600, 16777217, 38360000, 64500000]
