model: {name: cnn, channels: [2], hidden: [3]}
data:
  format: npy
  train: {x: x.npy, y: y.npy}
  valid: {x: x.npy, y: y.npy}
batch: 6
slice: 3
steps: 6
optimizer: {name: adamw, lr: 0.01}
output: out
