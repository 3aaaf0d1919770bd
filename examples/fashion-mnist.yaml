# A small CNN on Fashion-MNIST, from Debian's dataset-fashion-mnist package.
#   yoke train examples/fashion-mnist.yaml --workers 2
# Without that package, run deploy/quickstart.sh, which fetches the files and overrides their paths.
model:
  name: cnn
  channels: [16, 32]
  hidden: [128]
  classes: 10

data:
  format: idx
  train:
    x: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    y: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
  valid:
    x: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    y: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
  mean: 0.286
  std: 0.353

batch: 128  # samples per update, over all the workers together
slice: 32   # workers take whole slices of the batch, and BatchNorm normalises each slice
epochs: 3

optimizer: {name: adamw, lr: 0.004}
schedule: {name: one_cycle}
