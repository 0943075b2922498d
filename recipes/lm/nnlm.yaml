# The feed-forward language model of Bengio et al. (2003), with a context of four words.
# `model.decoder.direct=true model.tie=none` adds the paper's direct connections.
extends: lm/lstm
task: {context: sentence, length: null}
model:
  embedding: {token_dropout: 0}
  decoder: {type: mlp, window: 4, dropout: 0.1}
train: {epochs: 2, min_steps: 800}
