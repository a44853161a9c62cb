# @package _global_
# People, places and organisations in the People's Daily corpus.
defaults:
  - override /model: bert
  - override /task: ner

data:
  train: ${data_dir}/people_daily/*.train
  val: ${data_dir}/people_daily/example.dev
  batch_size: 16
  max_length: 512

optim:
  lr: 8e-5
  head_lr: 1e-3
  layer_decay: 0.9
  freeze_layers: 2
  warmup: 0.05
  fgm: 0.3
  ema: 0.999

trainer:
  max_epochs: 3

# A run that began with these, in an earlier release, keeps them when it resumes.
formerly:
  optim:
    fgm: 0.0
    ema: 0.0
  trainer:
    max_epochs: 1
