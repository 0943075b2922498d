# Pre-train context2vec, then give its word vectors and its two LSTMs' states to a tagger.
extends: transfer/elmo
stages:
  backbone: {extends: pretrain/context2vec}
features: {layers: concat}
