# @package _global_
defaults:
  - /simbert_defaults
  - /decode: greedy

task:
  name: simbert

demo:
  optim:
    lr: 2e-3
  trainer:
    max_epochs: 4
