# What each `target` of a spec asks Slurm for. All keys are optional:
#   partition, constraint   as for sbatch; a constraint keeps a mixed partition's trials on like nodes
#   gpu                     the type in Slurm's gres, or `any`
#   cores                   default: the whole node
#   memory_gb               default 8; the page cache counts, so ask for most of the node
#   max_minutes             default 240; no job asks for longer, and a round that overruns resumes in the next run
targets:
  cpu: {memory_gb: 8}
  cuda: {gpu: any, memory_gb: 8}
  # a100: {partition: gpu, gpu: a100, memory_gb: 120}
