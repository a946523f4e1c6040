hidden: [128, 128]
depth: null
width: null
activation: relu
norm: null
residual: false
output: auto
loss: auto
label_smoothing: 0
dropout: auto
init: auto
init_weights: null
init_from: null
threshold: null
