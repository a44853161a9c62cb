# @package _global_
defaults:
  - mt5
  - _self_

model:
  architecture: t5
  pretrained: google-t5/t5-small
