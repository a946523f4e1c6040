name: xor
scale: none
valid_fraction: 0
test_fraction: 0
