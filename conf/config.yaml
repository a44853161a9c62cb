defaults:
  - _self_
  - model: bert
  - task: seq2seq # after model, so that a task can bring its own default model
  - tokenizer: auto
  - trainer: null
  - logger: null
  - experiment: null
  - sweep: null

seed: 0
output_dir: runs/${now:%Y-%m-%d_%H-%M-%S}
resume: false
data_dir: data # where the experiments look for their data sets

model:
  config: {}
  activation_checkpointing: false

tokenizer:
  kind: auto
  path: null
  vocab_size: 30000
  lowercase: null
  pre_tokenize: null
  user_dict: null

data:
  train: null
  val: null
  test: null
  val_size: null
  batch_size: 32
  eval_batch_size: 32
  max_length: 512
  format: null
  encoding: null
  fields: {}

optim:
  lr: 5e-5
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
  precision: auto
  max_epochs: 3
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
  log_every_n_steps: 10
  num_sanity_val_steps: 0

checkpoint:
  every_n_train_steps: null
  keep: 1
  monitor: null
  patience: null

hydra:
  help:
    template: |
      Train a model. With no data.train, run a demo on generated data.

      usage: lit-s2s train [CONFIG.yaml] [-m] [KEY=VALUE ...]
             lit-s2s train model=nezha data.train=titles.jsonl trainer.devices=2

      -m runs one job for each combination of comma-separated values. docs/configuration.md explains every key.

      $APP_CONFIG_GROUPS
      $CONFIG
