{
 "task": "fill",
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
  "dim": 8,
  "encoder": {
   "type": "transformer",
   "layers": 1,
   "feed_forward": 8
  }
 },
 "tokenizer": {
  "type": "wordpiece",
  "vocab_size": 60
 },
 "train": {
  "steps": 20,
  "validate_every": 20,
  "optimizer": {
   "type": "adamw",
   "lr": 0.03
  }
 },
 "device": "cpu",
 "precision": "float32",
 "objectives": [
  "mlm"
 ]
}
