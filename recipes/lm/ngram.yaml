# A 5-gram model with interpolated modified Kneser-Ney smoothing (Chen and Goodman 1998).
task: language_model
data: ptb
tokenizer: {type: word, split: whitespace, unknown: <unk>}
model:
  predictor: {type: ngram, order: 5, smoothing: kneser_ney}
objectives: []
train: count
