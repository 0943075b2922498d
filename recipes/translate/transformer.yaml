# A small Transformer (Vaswani et al. 2017) for German to English, sized for a laptop.
task: translate
data: multi30k
tokenizer: {type: bpe, vocab_size: 4000}
model:
  dim: 128
  encoder: {type: transformer, layers: 3}
  decoder: {type: transformer, layers: 2}
objectives: [{type: next_token, label_smoothing: 0.1}]
train:
  epochs: 10
  min_steps: 4000
  batch_tokens: 1024
  min_batches: 200
  optimizer: {type: muon, lr: 6e-3}
  schedule: {type: linear, warmup: 0.1}
search: {type: beam, size: 5}
