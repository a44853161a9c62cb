# @package _global_
defaults:
  - /span_corruption_defaults
  - /decode: greedy
  - override /model: mt5

task:
  name: span_corruption

checkpoint:
  monitor: loss

demo:
  data:
    max_length: 24
    batch_size: 32
  optim:
    lr: 3e-3
  trainer:
    max_epochs: 2
