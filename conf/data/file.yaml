# Chosen by --data, which sets `path`; --target sets `target`.
name: file
path: null
target: null
task: auto
valid_fraction: 0.15
test_fraction: 0.15
valid_path: null
test_path: null
seed: 0
scale: auto
scale_target: auto
