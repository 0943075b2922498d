{
 "task": {
  "type": "classify",
  "multi_label": true
 },
 "data": {
  "train": {
   "type": "jsonl",
   "path": "../data/train.sets.jsonl"
  },
  "valid": {
   "type": "jsonl",
   "path": "../data/valid.sets.jsonl"
  }
 },
 "model": {
  "dim": 8,
  "embedding": "linear",
  "encoder": "bag"
 },
 "tokenizer": "ngrams",
 "train": "svm",
 "device": "cpu",
 "precision": "float32"
}
