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
  "dim": 8,
  "decoder": {
   "type": "lstm",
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
