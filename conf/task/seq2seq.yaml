# @package _global_
task:
  name: seq2seq
  label_smoothing: 0.0

data:
  max_target_length: 64

decode:
  beams: 1
  results: 1
  max_length: null
  min_length: 0
  length_penalty: 1.0
  repetition_penalty: 1.0
  no_repeat_ngram: 0
  temperature: null
  top_k: null
  top_p: null
  seed: 0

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
  data:
    batch_size: 64
    eval_batch_size: 150
  optim:
    lr: 3e-3
  trainer:
    max_epochs: 4
  checkpoint:
    monitor: exact_match
