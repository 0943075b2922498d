# Universal parts of speech from a bidirectional LSTM, trained from scratch on English web text.
# Short subwords stand in for the character model of Plank et al. (2016).
task: {type: tag, subword: both, split: english}
data: ud-ewt
tokenizer: {type: bpe, vocab_size: 2000}
model:
  dim: 128
  encoder: {type: lstm, layers: 2, dropout: 0.3}
objectives: [{type: tags, label_smoothing: 0.05}]
train:
  epochs: 6
  min_steps: 1300
  batch_tokens: 1024
  min_batches: 200
  optimizer: {type: muon, lr: 6e-3}
  schedule: {type: linear, warmup: 0.05}
