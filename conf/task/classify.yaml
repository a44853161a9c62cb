# @package _global_
task:
  name: classify
  kind: null
  labels: null

demo:
  data:
    batch_size: 128
  optim:
    lr: 1e-3
  trainer:
    max_epochs: 4
