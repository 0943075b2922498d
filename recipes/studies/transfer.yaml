# Tagging from 500 sentences, with each backbone used in three ways: as frozen features for one
# small tagger, fine-tuned under a linear layer, and the same network with no pre-training.
recipe: transfer/elmo
set:
  data.train.limit: 500
  data.valid.limit: 1000
  train.epochs: 5
  train.batch_tokens: 512
  train.validate_every: 1000
  train.optimizer: {type: adamw, lr: 8e-3}
variants:
  tagger alone: {features: null}
  ELMo features: {stages.backbone: {extends: pretrain/elmo}}
  ELMo fine-tuned:
    <<: &whole {features: null, model: null, tokenizer: null, train.optimizer.lr: 4e-3}
    stages.backbone: {extends: pretrain/elmo}
    init: {from: backbone, parts: [embedding, encoder]}
  ELMo from scratch:
    <<: *whole
    stages.backbone: {extends: pretrain/elmo}
    init: {from: backbone, parts: [embedding, encoder], weights: false}
  context2vec features: {stages.backbone: {extends: pretrain/context2vec}}
  context2vec fine-tuned:
    <<: *whole
    stages.backbone: {extends: pretrain/context2vec}
    init: {from: backbone, parts: [embedding, encoder]}
  context2vec from scratch:
    <<: *whole
    stages.backbone: {extends: pretrain/context2vec}
    init: {from: backbone, parts: [embedding, encoder], weights: false}
  CoVe features: {stages.backbone: {extends: pretrain/cove}}
  CoVe fine-tuned:
    <<: *whole
    stages.backbone: {extends: pretrain/cove}
    init: {from: backbone, parts: [embedding, encoder]}
  CoVe from scratch:
    <<: *whole
    stages.backbone: {extends: pretrain/cove}
    init: {from: backbone, parts: [embedding, encoder], weights: false}
  LSTM LM features: {stages.backbone: {extends: pretrain/lstm}}
  LSTM LM fine-tuned:
    <<: *whole
    stages.backbone: {extends: pretrain/lstm}
    init: {from: backbone, parts: [embedding, decoder]}
  LSTM LM from scratch:
    <<: *whole
    stages.backbone: {extends: pretrain/lstm}
    init: {from: backbone, parts: [embedding, decoder], weights: false}
  GPT features: {stages.backbone: {extends: pretrain/gpt}}
  GPT fine-tuned:
    <<: *whole
    stages.backbone: {extends: pretrain/gpt}
    init: {from: backbone, parts: [embedding, decoder]}
  GPT from scratch:
    <<: *whole
    stages.backbone: {extends: pretrain/gpt}
    init: {from: backbone, parts: [embedding, decoder], weights: false}
  BERT features: {stages.backbone: {extends: pretrain/bert-small}}
  BERT fine-tuned:
    <<: *whole
    stages.backbone: {extends: pretrain/bert-small}
    init: {from: backbone, parts: [embedding, encoder]}
  BERT from scratch:
    <<: *whole
    stages.backbone: {extends: pretrain/bert-small}
    init: {from: backbone, parts: [embedding, encoder], weights: false}
