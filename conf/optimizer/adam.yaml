name: adam
lr: 0.003
l2: 0
weight_decay: auto
schedule: cosine
beta1: 0.9
beta2: 0.999
epsilon: 1.0e-8
