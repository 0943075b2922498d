# GloVe (Pennington et al. 2014), with the settings that its own demo has for a small corpus.
extends: vectors/skipgram
objectives: [{type: glove, window: 15, x_max: 10}]
train: {epochs: 15}
