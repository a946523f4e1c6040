# 1,797 images of 8x8 pixels that ship with scikit-learn (UCI; Alpaydin and Kaynak).
name: digits
scale: shared
valid_fraction: auto
test_fraction: 0.15
seed: 0
