# @package _global_
model:
  architecture: nezha
  pretrained: sijunhe/nezha-cn-base
