space: {}  # key: an expression in Hydra's sweep grammar. With none, a default space is searched
method: auto  # grid for lists and ranges, tpe if there is an interval, local for the default space
trials: auto
minutes: null
ensemble: auto
wave: 12
lag: auto
seed: 0
halving: auto
eta: 3
repeats: 1
metric: auto
