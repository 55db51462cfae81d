defaults:
  - export_schema
  - _self_
  - runtime
  - head: auto

checkpoint: ???  # a run folder, its model/, or a transformers classifier
tokenizer: null  # for one that has none: the folder or hub id of its tokenizer
format: hf  # or onnx, or onnx-int8
output: ???  # the folder to write
lineage: true  # include hashes of the training rows, so that none is tuned or scored on
overwrite: false  # replace an earlier export there
