# @package _global_
defaults:
  - bert
  - _self_

model:
  architecture: nezha
  pretrained: sijunhe/nezha-cn-base
