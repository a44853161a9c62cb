# @package _global_
model:
  architecture: bert
  pretrained: google-bert/bert-base-chinese

demo:
  model:
    pretrained: null
    config:
      hidden_size: 96
      num_hidden_layers: 3
      num_attention_heads: 4
      intermediate_size: 256
      max_relative_position: 24
      initializer_range: 0.06
      hidden_dropout_prob: 0.0
      attention_probs_dropout_prob: 0.0
