# Convolutions with the maximum over time (Kim 2014), from scratch. The paper joins windows of 3, 4
# and 5 words under a ReLU. Here there is one window, gated and with a residual connection.
extends: classify/sst2-bilstm
task: {pooling: max}
model:
  encoder: {type: conv, layers: 1, window: 3, position: none, dropout: 0.5}
