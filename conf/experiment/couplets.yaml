# @package _global_
# The second line of a couplet from its first: a file with the two on each line, separated by a tab.
defaults:
  - override /model: bert
  - override /task: seq2seq

data:
  train: ${data_dir}/couplets_tsv
  val_size: 300
  batch_size: 32

optim:
  lr: 1e-4
  warmup: 0.05

trainer:
  max_epochs: 2

checkpoint:
  monitor: loss # a first line has many good answers, so ROUGE says little

decode:
  beams: 3
  match_source: true
