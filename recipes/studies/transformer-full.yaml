# Ablate one component of the Transformer at a time, on Multi30k.
extends: studies/transformer
recipe: translate/transformer
set: {}
