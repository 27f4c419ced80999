# DeepBench: a sample of its convolutions, each forward and for both gradients.
kind: kernel
matrix:
  kernel:
    - {name: convolution, w: 700, h: 161, c: 1, n: 32, k: 32, filter_w: 20, filter_h: 5, pad: 0, stride: 2}
    - {name: convolution, w: 341, h: 79, c: 32, n: 4, k: 32, filter_w: 10, filter_h: 5, pad: 0, stride: 2}
    - {name: convolution, w: 480, h: 48, c: 1, n: 16, k: 16, filter_w: 3, filter_h: 3, pad: 1, stride: 1}
    - {name: convolution, w: 108, h: 108, c: 3, n: 8, k: 64, filter_w: 3, filter_h: 3, pad: 1, stride: 2}
    - {name: convolution, w: 54, h: 54, c: 64, n: 8, k: 64, filter_w: 3, filter_h: 3, pad: 1, stride: 1}
    - {name: convolution, w: 224, h: 224, c: 3, n: 16, k: 64, filter_w: 3, filter_h: 3, pad: 1, stride: 1}
    - {name: convolution, w: 56, h: 56, c: 128, n: 8, k: 256, filter_w: 3, filter_h: 3, pad: 1, stride: 1}
    - {name: convolution, w: 7, h: 7, c: 512, n: 16, k: 512, filter_w: 3, filter_h: 3, pad: 1, stride: 1}
    - {name: convolution, w: 224, h: 224, c: 3, n: 16, k: 64, filter_w: 7, filter_h: 7, pad: 3, stride: 2}
    - {name: convolution, w: 28, h: 28, c: 192, n: 16, k: 32, filter_w: 5, filter_h: 5, pad: 2, stride: 1}
    - {name: convolution, w: 7, h: 7, c: 832, n: 16, k: 256, filter_w: 1, filter_h: 1, pad: 0, stride: 1}
    - {name: convolution, w: 56, h: 56, c: 64, n: 8, k: 256, filter_w: 1, filter_h: 1, pad: 0, stride: 2}
  direction: [forward, input-gradient, weight-gradient]
