# @package _global_
defaults:
  - /classify_defaults

task:
  name: classify

demo:
  data:
    batch_size: 128
  optim:
    lr: 1e-3
  trainer:
    max_epochs: 4
