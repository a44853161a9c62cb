# @package _global_
model:
  architecture: mt5
  pretrained: google/mt5-small

optim:
  lr: 3e-4

demo:
  model:
    pretrained: null
    config: {d_model: 96, d_kv: 24, d_ff: 192, num_layers: 2, num_decoder_layers: 2, num_heads: 4, dropout_rate: 0.0}
  tokenizer:
    vocab_size: 500
