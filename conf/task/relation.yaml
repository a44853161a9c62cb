# @package _global_
defaults:
  - /relation_defaults

task:
  name: relation

demo:
  optim:
    lr: 2e-3
  trainer:
    max_epochs: 3
