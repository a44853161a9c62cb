# @package _global_
defaults:
  - /embed_defaults

task:
  name: embed

demo:
  optim:
    lr: 2e-3
  trainer:
    max_epochs: 2
