# Nothing here changes a result.
address: null  # RAY_ADDRESS, else local
workers: 1
threads: auto
gpus: auto
parallel_trials: auto
