{
 "task": "answer",
 "data": {
  "train": {
   "type": "squad",
   "path": "../data/train.json"
  },
  "valid": {
   "type": "squad",
   "path": "../data/valid.json"
  }
 },
 "model": {
  "dim": 4,
  "encoder": {
   "type": "gru",
   "layers": 1
  }
 },
 "tokenizer": "word",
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
