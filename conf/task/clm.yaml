# @package _global_
defaults:
  - /clm_defaults
  - /decode: greedy
  - override /model: gpt2

task:
  name: clm

checkpoint:
  monitor: loss

demo:
  data:
    max_length: 128
    batch_size: 8
  optim:
    lr: 4e-3
  decode:
    max_length: 20
    no_repeat_ngram: 3
  trainer:
    max_epochs: 1
