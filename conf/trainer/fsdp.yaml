# @package _global_
# FSDP2: each device holds a share of the weights, gradients and optimizer state.
trainer:
  strategy: fsdp

model:
  activation_checkpointing: true
