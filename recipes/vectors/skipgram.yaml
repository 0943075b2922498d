# word2vec's skip-gram with negative sampling (Mikolov et al. 2013), on all of enwiki-2018.
task: word_vectors
data:
  train:
    type: text
    path:
      - corpus:enwiki-2018/wiki_00-09
      - corpus:enwiki-2018/wiki_10-19
      - corpus:enwiki-2018/wiki_20-29
      - corpus:enwiki-2018/wiki_30-39
      - corpus:enwiki-2018/wiki_40-49
tokenizer: {type: word, split: letters, lowercase: true, min_count: 5}
model: {dim: 100}
objectives: [{type: skipgram, window: 5, negatives: 5, subsample: 1e-4}]
train: {type: hogwild, epochs: 5}
