# @package _global_
# BEEP!'s hate task, with each comment's gold bias label put before it.
defaults:
  - override /data: beep

data:
  gold_bias: true
