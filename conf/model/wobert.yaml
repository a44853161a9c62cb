# @package _global_
defaults:
  - bert
  - _self_

model:
  pretrained: junnyu/wobert_chinese_plus_base

tokenizer:
  pre_tokenize: jieba # its vocabulary holds words
