# @package _global_
# Titles from the abstracts of Chinese papers: the 3,000-record release of CLGE's csl_title_public.
defaults:
  - override /model: bert
  - override /task: seq2seq

task:
  label_smoothing: 0.1

data:
  train: ${data_dir}/csl_title_3k
  val_size: 300
  batch_size: 8
  max_length: 224
  max_target_length: 48

optim:
  lr: 8e-5
  warmup: 0.05
  fgm: 0.3
  ema: 0.999

trainer:
  max_epochs: 3

decode:
  beams: 3
  copy_bias: 1.0
  length_penalty: 1.5
  no_repeat_ngram: 2 # without it, titles often repeat a word early in training

# A run that began with these, in an earlier release, keeps them when it resumes.
formerly:
  data:
    batch_size: 4
  optim:
    fgm: 0.0
    ema: 0.0
  trainer:
    max_epochs: 1
  decode:
    copy_bias: 0.0
    length_penalty: 1.0
