# The three cells on Multi30k, where a fixed context must hold the sentence, with and without clipping.
recipe: translate/cho
variants:
  rnn: {model.encoder.type: rnn, model.decoder.type: rnn}
  gru: {}
  lstm: {model.encoder.type: lstm, model.decoder.type: lstm}
grid:
  train.clip: [1, 0]
