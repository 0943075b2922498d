# A linear probe for sentiment on each of ELMo's layers, with mean pooling.
recipe: transfer/elmo
set:
  stages.task:
    extends: classify/sst2-bilstm
    task: {pooling: mean, dropout: 0}
    features: {from: backbone}
    model: {embedding: none, encoder: {type: bag, dropout: 0}}
  data.train.limit: 2000
  train.epochs: 4
  train.batch_tokens: 1024
  train.validate_every: 1000
grid:
  features.layers: [0, 1, 2]
