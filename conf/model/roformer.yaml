# @package _global_
defaults:
  - bert
  - _self_

model:
  architecture: roformer
  pretrained: junnyu/roformer_chinese_base

tokenizer:
  pre_tokenize: jieba # its vocabulary holds words
