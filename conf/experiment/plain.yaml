# @package _global_
# A network as a paper would describe it, with none of bp's extras: a base line for an ablation.
defaults:
  - override /optimizer: adam

data:
  scale: standard
  bins: 0
  folds: 1
  refit: false
model:
  dropout: 0
  init: glorot
  linear_path: false
  column_scale: false
optimizer:
  lr: 0.001
  l1: 0
  weight_decay: 0
  schedule: constant
  beta2: 0.999
sweep:
  ensemble: false
