# One sentiment classifier on the five kinds of input of studies/embeddings, with the same vectors.
extends: studies/embeddings
recipe: classify/sst2-bilstm
set:
  data.train.limit: 1000
  tokenizer.min_count: 2
  model.dim: 32
  train.epochs: 4
  train.batch_tokens: 512
