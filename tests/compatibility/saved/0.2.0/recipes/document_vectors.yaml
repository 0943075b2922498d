{
 "task": "document_vectors",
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
  "dim": 4
 },
 "tokenizer": {
  "min_count": 1
 },
 "train": {
  "type": "hogwild",
  "epochs": 4,
  "threads": 1
 },
 "device": "cpu",
 "precision": "float32"
}
