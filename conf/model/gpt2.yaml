# @package _global_
model:
  architecture: gpt2
  pretrained: openai-community/gpt2

demo:
  model:
    pretrained: null
    config:
      n_embd: 96
      n_layer: 3
      n_head: 4
      activation_function: gelu
      initializer_range: 0.06
      resid_pdrop: 0.0
      embd_pdrop: 0.0
      attn_pdrop: 0.0
  tokenizer:
    vocab_size: 1000
