# @package _global_
task:
  name: mlm
  mask_rate: 0.15
  whole_words: true

data:
  document: line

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
