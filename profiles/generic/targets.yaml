# What each `target` of a spec asks the scheduler for. All keys are optional:
#   partition     the queue
#   constraint    keeps a mixed queue's trials on like nodes: NAME=VALUE for PBS and SGE, an expression for LSF
#   gpu           `any`, or for LSF and Slurm a type
#   cores         set it to a node's number if the cluster confines a job to the cores that it asked for
#   memory_gb     default 8; the page cache may count, so ask for most of the node
#   max_minutes   default 240; no job asks for longer, and a round that overruns resumes in the next run
targets:
  cpu: {memory_gb: 8}
  cuda: {gpu: any, memory_gb: 8}
