# `snakemake --profile profiles/slurm` submits each round and conversion as a job. targets.yaml says to which nodes.
executor: slurm
configfile: targets.yaml
jobs: 16
default-resources:
  # Another job on the node would share its caches, memory bandwidth and disks.
  slurm_extra: "'--exclusive'"
  # slurm_account: my-project
# A cancelled job costs only its own round, and the others finish.
keep-going: true
# The executor holds a round back until it has seen its conversion end.
slurm-init-seconds-before-status-checks: 5
seconds-between-status-checks: 5
# It needs no accounting database.
slurm-status-command: squeue
latency-wait: 60
