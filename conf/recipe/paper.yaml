# @package _global_
# The K-MHaS paper's recipe: linear decay with no warm-up, the last epoch, threshold 0.5.
recipe:
  name: paper
train:
  lr: 2e-5
