# benchlib holds a lock that the kernel frees, so a killed run needs no --unlock.
nolock: true
rerun-incomplete: true
# The plan decides what is measured. These two only refresh the tables and the report.
rerun-triggers: [mtime, params]
# Rounds run one at a time, so there is nothing for a solver to pack.
scheduler: greedy
show-failed-logs: true
