# @package _global_
train:
  epochs: 4  # passes over the training split
  batch_size: 32  # comments a step, over all processes
  lr: 5e-5  # the peak learning rate
  weight_decay: 0.0  # AdamW's, on the linear layers' matrices
  max_grad_norm: 1.0  # gradients are clipped to this norm
  max_length: 128  # in tokens; training truncates longer comments
  patience: null  # stop after this many epochs without a gain in select_by
  select_by: f1_macro  # the validation metric that picks the epoch, and that a sweeper gets
  device: auto  # auto, cuda or cpu
  precision: auto  # auto, bf16, fp16 or fp32
  capture: true  # one CUDA graph a step
  fused: true  # on a GPU, Triton kernels for the optimizer and for BERT's kind of layer
  accumulate: 1  # split each batch into this many parts, to save memory
  save_every: null  # in steps; null saves by the clock
  trackers: []  # any of tensorboard, wandb and mlflow
  timeout: 600  # seconds that processes wait for each other
seed: 42  # fixes the head's start, the batches and dropout, but no split
run_dir: null  # the run folder; null makes one in runs/
