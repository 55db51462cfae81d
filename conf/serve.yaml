defaults:
  - serve_schema
  - base/checkpoint
  - _self_
  - runtime
  - head: auto

precision: fp32  # in bf16 or fp16, a score moves a little with the rest of its batch
host: 127.0.0.1  # any but loopback needs KMHAS_API_KEY
port: 8000  # 0 takes a free one
label_map: null  # [LABEL:CATEGORY,...], with Perspective's attributes and OpenAI's categories
language: ko  # the model's, for Perspective's route
allow: null  # a file of words, one a line, that are never masked and never cause a flag
