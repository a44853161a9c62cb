# @package _global_
# For any task and data set: a better score, in three to four times the time of the defaults.
data:
  batch_size: 16

optim:
  fgm: 0.3
  ema: 0.999

trainer:
  max_epochs: 5
