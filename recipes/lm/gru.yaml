# Gated recurrent units (Cho et al. 2014) in place of lm/lstm's cell.
extends: lm/lstm
model:
  decoder: {type: gru, dropout: 0.1, variational: true}
train: {epochs: 2, min_steps: 800}
