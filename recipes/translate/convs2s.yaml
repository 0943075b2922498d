# ConvS2S (Gehring et al. 2017): gated convolutions, and attention in every layer of the decoder.
# Scores are divided by √dim. The paper's weight normalisation, and its scaling of
# the context and of the encoder's gradient, are left out.
extends: translate/transformer
model:
  encoder: {type: conv, layers: 3, window: 3, position: learned}
  decoder: {type: conv, layers: 3, window: 3, position: learned, attention: scaled_dot}
train: {epochs: 4, min_steps: 1600}
