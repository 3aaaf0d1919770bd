# Trains a Transformer to translate. translation.py describes the data.
#   yoke train examples/pytorch/translation.yaml -- python examples/pytorch/translation.py train.de train.en
model: {name: external}
data: {format: external}

batch: 128  # sentence pairs per update; the loss is a mean over all their target tokens
slice: 16   # the unit that workers share out
epochs: 20

optimizer: {name: adam, lr: 7e-4, betas: [0.9, 0.98], eps: 1e-9, clip_norm: 1.0}
schedule: {name: inverse_sqrt, warmup: 1000}  # lr is the peak; shorten the warmup for a small corpus
