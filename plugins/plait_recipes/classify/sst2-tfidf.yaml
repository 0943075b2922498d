# A linear classifier on the sparse tf-idf of words and pairs of words.
task: {type: classify, dropout: 0}
data: sst2
tokenizer: {type: ngrams, longest: 2, lowercase: true}
model:
  dim: 8
  embedding: tfidf
  encoder: {type: bag, dropout: 0}
train:
  epochs: 8
  batch_tokens: 4096
  optimizer: {type: adamw, lr: 1e-2}
