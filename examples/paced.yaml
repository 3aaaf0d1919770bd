# A job for `yoke bench`, whose workers bring the model and only pretend to compute.
model: {name: external}
data: {format: external}
batch: 256
steps: 20
optimizer: {name: sgd, lr: 0.1, momentum: 0.9}
