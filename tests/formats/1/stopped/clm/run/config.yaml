seed: 0
output_dir: run
resume: true
data_dir: data
model:
  config:
    n_embd: 8
    n_layer: 1
    n_head: 2
    n_positions: 64
  activation_checkpointing: false
  architecture: gpt2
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
  max_length: 6
  format: null
  encoding: null
  fields: {}
  document: line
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
  max_epochs: 3
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
  log_every_n_steps: 2
  num_sanity_val_steps: 0
checkpoint:
  every_n_train_steps: null
  keep: 1
  monitor: loss
  patience: null
decode:
  beams: 1
  results: 1
  max_length: null
  min_length: 0
  length_penalty: 1.0
  repetition_penalty: 1.0
  no_repeat_ngram: 0
  temperature: null
  top_k: null
  top_p: null
  seed: 0
task:
  name: clm
