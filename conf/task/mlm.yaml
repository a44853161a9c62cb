# @package _global_
defaults:
  - /mlm_defaults

task:
  name: mlm

checkpoint:
  monitor: loss

demo:
  data:
    max_length: 32
    batch_size: 32
  optim:
    lr: 2e-3
  trainer:
    max_epochs: 3
