# The RNN encoder-decoder of Cho et al. (2014): the whole source reaches the decoder as one vector.
# The paper passes that vector through a tanh layer first; here it is the encoder's last state.
# A layer norm follows the maxout.
extends: translate/transformer
model:
  encoder: {type: gru, dim: 192, layers: 1, bidirectional: false}
  decoder: {type: gru, layers: 1, order: bahdanau, attention: none}
train: {epochs: 10, min_steps: 4000, optimizer: {lr: 8e-3}}
