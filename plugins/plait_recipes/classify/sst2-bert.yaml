# BERT fine-tuned for sentiment (Devlin et al. 2019), for one epoch where the paper has three.
task:
  type: classify
  pooling: {type: first, dense: tanh}
data: sst2
init: {from: "hf:google-bert/bert-base-uncased", parts: [embedding, encoder]}
freeze: [embedding]
train:
  epochs: 1
  batch_tokens: 512
  optimizer: {type: adamw, lr: 4e-5}
  schedule: {type: linear, warmup: 0.1}
