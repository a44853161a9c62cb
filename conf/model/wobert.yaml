# @package _global_
model:
  architecture: bert
  pretrained: junnyu/wobert_chinese_plus_base

tokenizer:
  pre_tokenize: jieba # its vocabulary holds words
