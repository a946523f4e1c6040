name: sgd
lr: 0.05
l1: 0
l2: 0
momentum: 0
weight_decay: 0
schedule: constant
