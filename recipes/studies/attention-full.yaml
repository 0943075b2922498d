# A fixed context against attention in RNNSearch, on Multi30k. The report splits it by length.
extends: studies/attention
recipe: translate/bahdanau
set: {}
