# @package _global_
# Backpropagation as first taught: sigmoid units, squared loss and summed plain descent to a target loss.
defaults:
  - override /data: xor
  - override /optimizer: sgd

# Given here too, so that a table of your own is also learnt whole.
data:
  valid_fraction: 0
  test_fraction: 0
model:
  hidden: [8]
  activation: sigmoid
  output: sigmoid
  loss: squared
  dropout: 0
  linear_path: false
  column_scale: false
optimizer:
  lr: 2.0
train:
  epochs: 20000
  batch_size: 4
  reduction: sum
  target_loss: 0.002
