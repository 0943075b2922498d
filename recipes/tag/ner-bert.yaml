# Named entities in social media, by fine-tuning DistilBERT (Sanh et al. 2019). The uncased model
# suits text whose capitals cannot be trusted.
task: {type: tag, split: english}
data: wnut17
init: {from: "hf:distilbert/distilbert-base-uncased", parts: [embedding, encoder]}
freeze: [embedding]
train:
  epochs: 3
  min_steps: 500
  batch_tokens: 512
  min_batches: 100
  optimizer: {type: adamw, lr: 1e-4}
  schedule: {type: linear, warmup: 0.1}
