# DeepBench: a sample of its recurrent layers. The last is meant for a GPU: add `--set target=cuda`.
kind: kernel
matrix:
  kernel:
    - {name: recurrent, cell: basic, hidden: 1760, batch: 16, steps: 50}
    - {name: recurrent, cell: basic, hidden: 2560, batch: 32, steps: 50}
    - {name: recurrent, cell: lstm, hidden: 512, batch: 16, steps: 25}
    - {name: recurrent, cell: lstm, hidden: 1024, batch: 128, steps: 25}
    - {name: recurrent, cell: gru, hidden: 1536, batch: 32, steps: 187}
    - {name: recurrent, cell: gru, hidden: 2816, batch: 32, steps: 1500}
  direction: [forward, backward]
