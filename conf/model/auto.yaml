# @package _global_
model:
  architecture: bert # from scratch only; a checkpoint names its own
  pretrained: "" # there is no default, so one must be named
