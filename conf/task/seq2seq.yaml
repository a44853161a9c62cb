# @package _global_
defaults:
  - /seq2seq_defaults
  - /decode: greedy

task:
  name: seq2seq

demo:
  data:
    batch_size: 64
    eval_batch_size: 150
  optim:
    lr: 3e-3
  trainer:
    max_epochs: 4
  checkpoint:
    monitor: exact_match
