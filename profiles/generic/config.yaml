# `snakemake --profile profiles/generic` submits each round and conversion to PBS, LSF, SGE or Slurm, whichever is on
# PATH. targets.yaml says to which nodes.
executor: cluster-generic
configfile: targets.yaml
jobs: 16
# Without --whole-node, other jobs would share the node's caches, memory bandwidth and disks. You may add
#   --scheduler pbs|lsf|sge|slurm   if the commands of several are on PATH
#   --parallel-environment NAME     for SGE, if that of one node's cores is not smp
#   any words for qsub, bsub or sbatch, such as -A my-project
cluster-generic-submit-cmd: '"$BENCHLIB_PYTHON" -P -m benchlib.workflow.batch submit --whole-node'
cluster-generic-status-cmd: '"$BENCHLIB_PYTHON" -P -m benchlib.workflow.batch status'
# benchlib cancels the jobs itself when Snakemake ends.
cluster-generic-cancel-cmd: "true"
# A cancelled job costs only its own round, and the others finish.
keep-going: true
seconds-between-status-checks: 5
latency-wait: 60
