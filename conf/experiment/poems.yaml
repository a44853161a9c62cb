# @package _global_
# A poem from its title: the CSV files of Werneror/Poetry. It needs the extra [rhyme].
defaults:
  - override /model: bert
  - override /task: seq2seq

data:
  train: ${data_dir}/poems
  fields:
    source: 题目
    target: 内容
  val_size: 100
  batch_size: 16
  max_length: 24
  max_target_length: 65 # eight lines of seven characters

optim:
  lr: 1e-4
  warmup: 0.05

trainer:
  max_epochs: 1

checkpoint:
  monitor: loss

decode:
  template: _______，______*。_______，______*。
  top_k: 20
  temperature: 0.8
  repetition_penalty: 2.0
