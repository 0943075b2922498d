# A classifier from about 8 examples a class, after SetFit (Tunstall et al. 2022): a sentence encoder
# learns to bring each class's texts together, and logistic regression reads its vectors.
# For other languages: init.from=hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
task:
  type: classify
  pooling: normalized
  dropout: 0
data: banking77
init: {from: "hf:sentence-transformers/all-MiniLM-L6-v2", parts: [embedding, encoder]}
freeze: [embedding, encoder.position, encoder.input_norm]
objectives: [contrastive]
train:
  batch_size: 64
  epochs: 3
  min_steps: 20
  steps: 200  # which bounds the time on a large corpus, where classify/pretrained does better
  optimizer: {type: adamw, lr: 1e-4}
  schedule: {type: linear, warmup: 0.1}
