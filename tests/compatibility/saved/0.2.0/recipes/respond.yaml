{
 "task": "respond",
 "data": {
  "train": {
   "type": "jsonl",
   "path": "../data/train.answers.jsonl"
  },
  "valid": {
   "type": "jsonl",
   "path": "../data/valid.answers.jsonl"
  }
 },
 "model": {
  "dim": 8,
  "decoder": {
   "type": "transformer",
   "layers": 1,
   "feed_forward": 8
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
