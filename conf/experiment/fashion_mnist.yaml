# @package _global_
defaults:
  - override /data: fashion_mnist

model:
  hidden: [256, 128, 100]
  dropout: 0.1
optimizer:
  lr: 0.001
  weight_decay: 0.3
train:
  epochs: 30
  batch_size: 128
