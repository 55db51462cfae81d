# @package _global_
recipe:
  name: default
  warmup: 0.1
  output_lr_factor: 10
  prior_bias: true
  keep: best
  windows: true
  learn_passages: true
  strip_html: true
  repair_vocabulary: true
  undo_disguises: true
  teacher_evidence: 1
  teacher_phrases: 0.25
  disguised_share: 0.3
  harmless_share: 0.375
  calibrate: true
  fit_decisions: true
