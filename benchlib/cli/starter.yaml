# How much longer does zlib take at level 6 than at level 1?
# `benchlib list` shows the other kinds, such as function and loader, with every setting.
kind: command

# Your program and its arguments. Paths start at this file, and {level} is a placeholder.
command:
  - python
  - -c
  - import sys, zlib; zlib.compress(str(list(range(500_000))).encode(), int(sys.argv[1]))
  - "{level}"

# Every combination is measured. To vary a setting, move it here and list its values.
matrix:
  level: [1, 6]

# The question to answer. Differences within the tolerance count as equivalent.
# The rivals run in rounds until it is settled, unless `repeats` fixes their number.
compare: {axis: level, baseline: 1, tolerance: 0.02}
