# Position schemes, trained on generated sentences of up to 12 words and scored on all lengths.
recipe: quickstart
set:
  data.train.max_words: 12
  train.steps: 200
  train.validate_every: 200
variants:
  sinusoidal: {}
  none: {model.encoder.position: none, model.decoder.position: none}
  learned: {model.encoder.position: learned, model.decoder.position: learned}
  index: {model.encoder.position: index, model.decoder.position: index}
  rotary: {model.encoder.position: rotary, model.decoder.position: rotary}
  alibi: {model.encoder.position: alibi, model.decoder.position: alibi}
  relative: {model.encoder.position: relative, model.decoder.position: relative}
