# Every key is described in docs/configuration.md. `auto` is settled once the data is known.
defaults:
  - _self_
  - data: digits
  - model: mlp
  - optimizer: adam
  - cluster: local
  - sweep: default

seed: 0
engine: cpu
formulas: {}  # NAME: an expression, which can then be an activation, a loss, a schedule or a metric

train:
  epochs: auto
  updates: auto
  batch_size: auto
  shuffle: true
  dtype: float32
  reduction: mean
  target_loss: null
  patience: auto
  shards: auto
  class_weight: null

tracking:
  uri: null  # MLFLOW_TRACKING_URI, else sqlite:///mlflow.db
  experiment: bp
  run_name: null  # by default, the data and the target
  tags: {}
