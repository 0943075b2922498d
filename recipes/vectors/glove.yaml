# GloVe (Pennington et al. 2014), on text that is subsampled as for word2vec.
# The window is the paper's. x_max and the epochs are those of its demo, for a small corpus.
extends: vectors/skipgram
objectives: [{type: glove, window: 10, x_max: 10, subsample: 1e-4}]
train: {epochs: 15}
