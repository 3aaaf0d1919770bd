# Trains SSD or Faster R-CNN on CPUs. detection.py describes the data.
#   yoke train examples/pytorch/detection.yaml --device cpu -- python examples/pytorch/detection.py images/ train.json
model: {name: external}
data: {format: external}

batch: 16  # images per update, over all the workers together
slice: 4   # the unit that workers share out, and that BatchNorm takes its statistics over
epochs: 20

optimizer: {name: sgd, lr: 0.005, momentum: 0.9, weight_decay: 1e-4, clip_norm: 10}
schedule: {name: cosine, warmup: 20}
