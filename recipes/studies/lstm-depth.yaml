# Sentiment against the depth of a bidirectional LSTM that is trained from scratch.
recipe: classify/sst2-bilstm
set:
  data.train.limit: 2000
  train.epochs: 4
  train.batch_tokens: 512
  train.validate_every: 1000
grid:
  model.encoder.layers: [1, 2, 3]
