# One SLURM job for each of a sweep's jobs, through submitit. A job that is warned of its time
# limit, or pre-empted, saves its state and only then requeues. train.device=auto means cuda.
defaults:
  - submitit_slurm

gres: gpu:1
cpus_per_task: 4
mem_gb: 16
timeout_min: 60
signal_delay_s: 120
# From SLURM 22.05 to 23.11, srun does not inherit the job's --cpus-per-task.
setup:
  - export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
max_num_timeout: 20  # submitit's default is never to requeue
