# The resolved configuration of a kmhas run.
data:
  name: files
  path: null
  limit: null
  target: null
  split_seed: 0
  train: /tmp/frozen/comments.csv
  valid: null
  test: null
  text: null
  labels: null
  clean_label: null
  gold_bias: false
  keep_quotes: false
  cleaning: false
head:
  name: auto
recipe:
  name: default
  warmup: 0.1
  output_lr_factor: 10.0
  prior_bias: true
  keep: best
  windows: true
  repair_vocabulary: true
  undo_disguises: true
  teacher_evidence: 1.0
  teacher_phrases: 0.25
  calibrate: true
  fit_decisions: true
  wanted_precision: null
train:
  epochs: 8
  batch_size: 32
  lr: 0.01
  weight_decay: 0.0
  max_grad_norm: 1.0
  max_length: 32
  select_by: f1_macro
  device: cpu
  precision: fp32
  capture: true
  accumulate: 1
  save_every: null
  trackers: []
  timeout: 600
seed: 42
run_dir: /tmp/frozen/stopped-default
encoder:
  name: auto
  source: encoder
  revision: null
  tokenizer: wordpiece
  dropout: null
two_step: false
