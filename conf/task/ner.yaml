# @package _global_
defaults:
  - /ner_defaults

task:
  name: ner

demo:
  optim:
    lr: 2e-3
  trainer:
    max_epochs: 3
