defaults:
  - baseline_schema
  - base/data
  - base/recipe
  - base/run
  - _self_
  - runtime
  - data: kmhas
  - head: auto

method: char-ngram  # one of those above
lexicon: null  # for term-match and lexcheck: a file of terms

# These are for charcnn, cnn and bilstm, which learn from nothing.
recipe:
  name: baseline
  keep: best
  prior_bias: true
train:
  epochs: 8
  lr: 2e-3
  max_length: 256
  precision: fp32
