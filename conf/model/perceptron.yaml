# With `optimizer=sgd train.batch_size=1` this is the classic learning rule.
hidden: []
output: identity
loss: perceptron
dropout: 0
init: zeros
init_weights: null
