# A linear classifier on the sparse tf-idf of words. `tokenizer.longest=2` adds bigrams.
task: {type: classify, dropout: 0}
data: sst2
tokenizer: {type: ngrams, longest: 1, lowercase: true}
model:
  dim: 8
  embedding: tfidf
  encoder: {type: bag, dropout: 0}
train:
  epochs: 8
  batch_tokens: 4096
  optimizer: {type: adamw, lr: 6e-3}
