# N-gram, feed-forward, recurrent, convolutional and Transformer models, on the Penn Treebank.
recipe: lm/ngram
seeds: 1
variants:
  5-gram: {}
  3-gram: {model.predictor.order: 3}
  lstm: {recipe: lm/lstm}
  gpt: {recipe: lm/gpt}
  rnn: {recipe: lm/rnn}
  nnlm: {recipe: lm/nnlm}
  gru: {recipe: lm/gru}
  conv: {recipe: lm/conv}
