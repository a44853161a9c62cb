# @package _global_
defaults:
  - bert
  - _self_

model:
  pretrained: hfl/chinese-roberta-wwm-ext
