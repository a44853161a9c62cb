# @package _global_
model:
  architecture: bart
  pretrained: OpenMOSS-Team/bart-base-chinese

demo:
  model:
    pretrained: null
    config:
      d_model: 96
      encoder_layers: 2
      decoder_layers: 2
      encoder_attention_heads: 4
      decoder_attention_heads: 4
      encoder_ffn_dim: 256
      decoder_ffn_dim: 256
      init_std: 0.06
      dropout: 0.0
