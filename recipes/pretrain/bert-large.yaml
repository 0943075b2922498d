# BERT-large (Devlin et al. 2019).
extends: pretrain/bert-base
model:
  dim: 1024
  encoder: {layers: 24, self_attention: {heads: 16}}
train: {accumulate: 32}
