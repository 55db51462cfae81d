# kmhas makes its own run folders and logs, so Hydra is told to write neither.
defaults:
  - _self_
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    subdir: ${job_name:${hydra.job.config.override_dirname.exclude_keys},${hydra.overrides.task}}
