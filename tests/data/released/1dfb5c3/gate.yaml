kind: command
command: [sh, work.sh, "{size}"]
metric: {name: work_ms, better: lower}
matrix:
  size: [10, 20]
repeats: 3
compare: {axis: size, baseline: 10, fail_if: [slower], watch: [output_bytes]}
