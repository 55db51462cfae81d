# @package _global_
# The K-MHaS paper's Tables 5 to 8, 11 and 12.
defaults:
  - override /recipe: paper
  - override /head: multilabel

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      encoder: mbert,koelectra,kobert,krbert-char,krbert-subchar
