# Zalando Research's Fashion-MNIST. The folder's t10k files are the test rows.
name: fashion_mnist
path: null  # data/fashion-mnist, else where Debian's dataset-fashion-mnist installs it
scale: shared
valid_fraction: 0.1
seed: 0
