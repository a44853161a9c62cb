# @package _global_
task:
  name: ner
  head: crf
  labels: null
  crf_lr: 2e-2
  max_entity_length: null

demo:
  optim:
    lr: 2e-3
  trainer:
    max_epochs: 3
