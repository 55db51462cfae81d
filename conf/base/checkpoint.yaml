# @package _global_
checkpoint: ???  # a run folder, its model/, an export, or hf://OWNER/NAME
tokenizer: null  # for one that has none: the folder or hub id of its tokenizer
device: auto  # auto, cuda or cpu
precision: auto  # auto, bf16, fp16 or fp32
