# The Transformer less one thing at a time, on Multi30k.
extends: studies/transformer
recipe: translate/transformer
set: {}
