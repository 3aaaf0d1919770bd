# Written by Yoke: every setting of this run.
model:
  name: cnn
  classes: 2
  channels: [2]
  hidden: [3]
  dropout: 0
  weights: null
data:
  format: npy
  train:
    x: "/example/x.npy"
    y: "/example/y.npy"
  valid:
    x: "/example/x.npy"
    y: "/example/y.npy"
  shuffle: true
  layout: auto
  mean: [0]
  std: [1]
batch: 6
slice: 3
epochs: null
steps: 6
seed: 0
optimizer:
  name: adamw
  lr: 0.01
  weight_decay: 0.01
  betas: [0.9, 0.999]
  eps: 1.0e-08
  clip_norm: 0
schedule:
  name: constant
  warmup: 0
precision: fp32
sync:
  mode: exact
  codec: none
reproducible: false
cluster:
  servers: 1
  min_workers: 1
  timeout: 10s
  join_timeout: 600s
  step_timeout: 1800s
  lead_timeout: 30s
  balance: true
  chunk: 262144
checkpoint:
  every: 3
  keep: 2
  best: none
early_stop:
  metric: none
  patience: null
output: "/example/out"
