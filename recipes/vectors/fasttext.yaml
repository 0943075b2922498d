# Skip-gram over hashed character n-grams (Bojanowski et al. 2017), so that any word has a vector.
extends: vectors/skipgram
model:
  embedding: {type: fasttext, shortest: 3, longest: 6, buckets: 500000}
