# @package _global_
model:
  architecture: bert
  pretrained: google-bert/bert-base-chinese
