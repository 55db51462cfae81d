# @package _global_
# mBERT on the bundled sample: small enough for two CPU cores.
defaults:
  - override /encoder: mbert
  - override /data: sample

train:
  epochs: 6
  lr: 1e-4
