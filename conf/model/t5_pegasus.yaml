# @package _global_
defaults:
  - mt5
  - _self_

model:
  pretrained: imxly/t5-pegasus

tokenizer:
  pre_tokenize: jieba # its vocabulary holds words
