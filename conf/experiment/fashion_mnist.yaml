# @package _global_
defaults:
  - override /data: fashion_mnist

model:
  hidden: [256, 128, 100]
  dropout: 0.2
optimizer:
  lr: 0.001
  weight_decay: 0.1
train:
  epochs: 30
  batch_size: 128
