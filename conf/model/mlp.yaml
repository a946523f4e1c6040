hidden: [128, 128]
depth: null
width: null
activation: relu
output: auto
loss: auto
dropout: auto
init: auto
init_weights: null
init_from: null
threshold: null
