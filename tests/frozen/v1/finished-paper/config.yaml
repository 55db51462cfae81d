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
  name: binary
recipe:
  name: paper
  warmup: 0.0
  output_lr_factor: 1.0
  prior_bias: false
  keep: last
  windows: false
  repair_vocabulary: false
  undo_disguises: false
  teacher_evidence: 0.0
  teacher_phrases: 0.0
  calibrate: false
  fit_decisions: false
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
run_dir: /tmp/frozen/finished-paper
encoder:
  name: auto
  source: encoder
  revision: null
  tokenizer: wordpiece
  dropout: null
two_step: false
