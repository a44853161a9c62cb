# @package _global_
task:
  name: classify
  kind: null
  labels: null

demo:
  optim:
    lr: 1e-3
  trainer:
    max_epochs: 4
