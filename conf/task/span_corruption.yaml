# @package _global_
defaults:
  - /decode: greedy
  - override /model: mt5

task:
  name: span_corruption
  mask_rate: 0.15
  mean_span: 3.0

data:
  document: line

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
