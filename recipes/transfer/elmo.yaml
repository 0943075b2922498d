# Pre-train ELMo, then give a learned mix of its frozen layers to a tagger.
stages:
  backbone: {extends: pretrain/elmo}
  task:
    extends: tag/pos-bilstm
    features: {from: backbone, layers: mix}
