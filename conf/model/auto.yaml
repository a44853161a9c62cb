# @package _global_
model:
  architecture: null # a checkpoint names its own; from scratch, the task's usual one
  pretrained: "" # there is no default, so one must be named
