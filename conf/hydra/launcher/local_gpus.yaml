# As many jobs at once as this machine has GPUs, each on its own. train.device=auto means cuda.
defaults:
  - joblib

n_jobs: ${gpu_count:}
batch_size: 1
