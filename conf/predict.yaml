defaults:
  - predict_schema
  - base/checkpoint
  - _self_
  - runtime
  - head: auto

input: null  # a file, or - for standard input
comment: null  # one comment, in place of a file
sheet: null  # which of a workbook's sheets to read
header: null  # true or false, where the file's first line could be either
column: null  # the column of comments
keep_quotes: false  # treat " as plain text
explain: false  # add the words behind each verdict
spans: false  # add where each flagged passage is
mask: false  # add the text with its offending words starred out
allow: null  # a file of words, one a line, that are never masked and never cause a flag
output: null  # a .jsonl, .csv or .parquet file; null prints
format: null  # null follows the output's ending
overwrite: false  # replace that file
