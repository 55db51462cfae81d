defaults:
  - compare_schema
  - _self_
  - runtime

runs: ???  # the folder that holds the runs
output: null  # null writes into the runs' folder
metric: f1_macro  # picks the best model, on validation
overwrite: false  # replace files that kmhas did not write
