# @package _global_
model:
  architecture: bert
  pretrained: hfl/chinese-roberta-wwm-ext
