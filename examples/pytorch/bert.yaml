# Fine-tunes BERT to classify texts. bert_finetune.py describes the data.
#   yoke train examples/pytorch/bert.yaml -- python examples/pytorch/bert_finetune.py train.csv
model: {name: external}
data: {format: external}

batch: 64  # texts per update; a worker takes its share in as many passes as its memory calls for
slice: 4   # the unit that workers share out
epochs: 3

optimizer: {name: adamw, lr: 5e-5, weight_decay: 0.01, clip_norm: 1.0}
schedule: {name: linear}
