defaults:
  - tune_schema
  - base/checkpoint
  - base/data
  - _self_
  - runtime
  - head: auto
  - data: trained

wanted_precision: null  # of "any harm"; give this or the next
wanted_recall: null  # of "any harm"
output: ???  # the new folder to write
