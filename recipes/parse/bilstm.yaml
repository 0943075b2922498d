# A biaffine dependency parser (Dozat and Manning 2017), trained from scratch on English web text.
# The paper's is several times as large, and reads pretrained vectors and tags. This one reads short
# subwords, and learns the tags beside the tree.
task: {type: parse, subword: both, split: english, arc_dim: 128, relation_dim: 32, dropout: 0.1}
data: ud-ewt
tokenizer: {type: bpe, vocab_size: 3000}
model:
  dim: 128
  encoder: {type: lstm, layers: 2, dropout: 0.25}
train:
  epochs: 6
  min_steps: 1500
  batch_tokens: 1024
  min_batches: 200
  optimizer: {type: muon, lr: 6e-3}
  schedule: {type: linear, warmup: 0.05}
