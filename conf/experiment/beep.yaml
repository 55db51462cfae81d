# @package _global_
# BEEP!'s tasks: binary bias, binary gender bias, ternary bias and ternary hate.
defaults:
  - override /data: beep

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.target: biased,gender,bias,hate
