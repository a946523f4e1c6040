hidden: [128, 128]
activation: relu
output: auto
loss: auto
dropout: auto
init: auto
init_weights: null
