{
 "task": "classify",
 "data": {
  "train": {
   "type": "jsonl",
   "path": "../data/train.jsonl"
  },
  "valid": {
   "type": "jsonl",
   "path": "../data/valid.jsonl"
  }
 },
 "model": {
  "dim": 8,
  "encoder": "bag"
 },
 "tokenizer": "char",
 "train": {
  "steps": 20,
  "validate_every": 20,
  "optimizer": {
   "type": "adamw",
   "lr": 0.03
  }
 },
 "device": "cpu",
 "precision": "float32"
}
