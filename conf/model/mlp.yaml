hidden: [128, 128]
depth: null
width: null
activation: relu
norm: null
residual: false
linear_path: auto
column_scale: auto
output: auto
loss: auto
power: null
quantiles: null
label_smoothing: 0
dropout: auto
init: auto
init_weights: null
init_from: null
threshold: null
