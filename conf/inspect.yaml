defaults:
  - inspect_schema
  - base/data
  - base/encoder
  - _self_
  - runtime
  - data: kmhas
  - encoder: null

max_length: 128  # in tokens, for the share of rows that would be truncated
output: null  # an .html file
overwrite: false  # replace that file
