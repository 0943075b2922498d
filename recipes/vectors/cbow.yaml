# word2vec's continuous bag of words with negative sampling (Mikolov et al. 2013).
extends: vectors/skipgram
objectives: [{type: cbow, window: 5, negatives: 5, subsample: 1e-4}]
