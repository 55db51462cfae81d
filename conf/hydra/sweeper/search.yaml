# Optuna, looking for the rate and the warm-up that are best by train.select_by.
defaults:
  - optuna

direction: ${direction:${train.select_by}}
n_trials: 20
n_jobs: 1
max_failure_rate: 1.0
sampler:
  seed: 0
params:
  train.lr: tag(log, interval(1e-5, 2e-4))
  recipe.warmup: choice(0.0, 0.1, 0.2)
