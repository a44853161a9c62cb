# @package _global_
task:
  name: relation
  labels: null
  max_entity_length: null
  max_distance: null

demo:
  optim:
    lr: 2e-3
  trainer:
    max_epochs: 3
