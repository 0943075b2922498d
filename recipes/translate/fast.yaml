# The fastest way to a usable translator. Rotary positions converge faster than sinusoidal ones,
# and a run this short needs no dropout.
extends: translate/transformer
model:
  encoder: {layers: 2, feed_forward: 256, position: rotary, dropout: 0}
  decoder: {layers: 1, feed_forward: 256, position: rotary, dropout: 0}
train:
  steps: 700
  validate_every: 700
  optimizer: {lr: 1.2e-2, momentum: 0.9}
  schedule: {warmup: 0.05}
