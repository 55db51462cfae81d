defaults:
  - distill_schema
  - base/data
  - base/unlabelled
  - base/run
  - _self_
  - runtime
  - data: trained

checkpoint: ???  # a trained run or its hf export, a list of them, or a sweep's folder
ngrams: false  # add a character n-gram model, which weighs as much as the other teachers together
student: null  # the preset, folder or hub id that it starts from; null is the first teacher
layers: 3  # how many of that one's first layers the student has, or all
cut_vocabulary: true  # drop the tokens that the text does not use
train:
  epochs: 2
  lr: 2e-4  # with layers=all, unless it is given, the first teacher's own is used
  max_length: 128  # in tokens; unless it is given, the model's own is used
