# Which of ELMo's layers a tagger should read, and a linear probe for syntax on each layer.
extends: studies/transfer
variants:
  mix: {}
  top: {features.layers: top}
  concatenation: {features.layers: concat}
  probe of layer 0: &probe
    features.layers: [0]
    model: {embedding: none, encoder: {type: bag, dropout: 0}}
  probe of layer 1: {<<: *probe, features.layers: [1]}
  probe of layer 2: {<<: *probe, features.layers: [2]}
