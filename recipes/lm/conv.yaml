# Gated convolutions (Dauphin et al. 2017), with a receptive field of 13 words.
extends: lm/lstm
model:
  dim: 160
  decoder: {type: conv, layers: 4, window: 4, position: none, dropout: 0.1}
train: {epochs: 2, min_steps: 800}
