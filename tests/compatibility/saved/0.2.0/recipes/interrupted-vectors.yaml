{
 "task": {
  "type": "word_vectors",
  "analogies": [],
  "similarities": [
   "../data/rated.txt"
  ]
 },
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
  "dim": 8
 },
 "tokenizer": "word",
 "train": {
  "type": "hogwild",
  "epochs": 4,
  "threads": 1
 },
 "device": "cpu",
 "precision": "float32",
 "objectives": [
  {
   "type": "skipgram",
   "subsample": 0
  }
 ]
}
