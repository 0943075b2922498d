# Pre-train a small BERT, then fine-tune all of it, with its pooler, to classify.
stages:
  backbone: {extends: pretrain/bert-small}
  task:
    task: {type: classify, pooling: {type: first, dense: tanh}}
    data: sst2
    init: {from: backbone, parts: [embedding, encoder, heads.pooling]}
    model: {encoder: {dropout: 0.1}}
    train:
      epochs: 3
      min_steps: 350
      min_steps_per_class: 100
      batch_tokens: 1024
      min_batches: 100
      optimizer: {type: adamw, lr: 1e-3}
