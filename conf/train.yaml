defaults:
  - train_schema
  - base/encoder
  - base/data
  - base/recipe
  - base/run
  - _self_
  - runtime
  - encoder: koelectra
  - data: kmhas
  - head: auto
  - recipe: default
  - experiment: null

two_step: false  # BEEP!'s bias by two models
