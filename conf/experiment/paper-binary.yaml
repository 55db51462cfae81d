# @package _global_
# The K-MHaS paper's Tables 9 and 10.
defaults:
  - override /recipe: paper
  - override /head: binary

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      encoder: mbert,koelectra,kobert,krbert-char,krbert-subchar
