# @package _global_
# BEEP!'s ternary bias by two models: biased or not, then gender or other.
defaults:
  - override /data: beep

data:
  target: bias
two_step: true
