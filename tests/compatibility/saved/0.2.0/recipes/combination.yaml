{
 "task": "language_model",
 "data": {
  "train": {
   "type": "text",
   "path": "../data/train.txt"
  },
  "valid": {
   "type": "text",
   "path": "../data/valid.txt"
  }
 },
 "model": {
  "predictor": "ngram"
 },
 "tokenizer": "word",
 "train": "count",
 "device": "cpu",
 "precision": "float32",
 "objectives": [],
 "combine": {
  "type": "interpolation",
  "runs": [
   "../language_model"
  ]
 }
}
