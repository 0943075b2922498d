# A fixed context against attention, on the generated corpus. The report splits it by length.
recipe: quickstart
set:
  model.encoder: {type: gru, dropout: 0}
  model.decoder: {type: gru, dropout: 0}
  train.steps: 200
  train.validate_every: 200
grid:
  model.decoder.attention: [none, additive]
