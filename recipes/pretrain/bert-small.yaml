# A BERT that a laptop pre-trains in about half an hour. Its architecture and objectives are the
# paper's. Muon, `head_start` and the lack of dropout are not: they suit so short a run.
extends: pretrain/bert-base
task: {max_length: 64}
tokenizer: {vocab_size: 8000}
model:
  dim: 128
  encoder:
    layers: 3
    feed_forward: 384
    dropout: 0
    self_attention: {heads: 4, dropout: 0}
objectives: [{type: mlm, head_start: true}, nsp]
train:
  epochs: 1
  min_steps: 2000
  batch_tokens: 4096
  min_batches: 200
  accumulate: 1
  optimizer: {type: muon, lr: 5e-3}
  schedule: {warmup: 0.02}
  validate_every: 500
