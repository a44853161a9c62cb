seed: 0
output_dir: run
resume: true
data_dir: data
model:
  config:
    hidden_size: 8
    num_hidden_layers: 1
    num_attention_heads: 2
    intermediate_size: 8
    max_position_embeddings: 64
  activation_checkpointing: false
  architecture: bert
  pretrained: null
tokenizer:
  kind: auto
  path: null
  vocab_size: 30000
  lowercase: null
  pre_tokenize: null
  user_dict: null
data:
  train: data.jsonl
  val: data.jsonl
  test: null
  val_size: null
  batch_size: 2
  eval_batch_size: 32
  max_length: 512
  format: null
  encoding: null
  fields: {}
optim:
  lr: 0.01
  head_lr: null
  weight_decay: 0.01
  warmup: 0.1
  schedule: linear
  layer_decay: 1.0
  freeze_layers: null
  fgm: 0.0
  ema: 0.0
trainer:
  accelerator: auto
  devices: auto
  precision: 32
  max_epochs: 9
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
  log_every_n_steps: 2
  num_sanity_val_steps: 0
checkpoint:
  every_n_train_steps: null
  keep: 1
  monitor: null
  patience: 2
task:
  name: classify
  kind: null
  labels: null
