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
  "dim": 4,
  "decoder": {
   "type": "gru",
   "layers": 1,
   "dropout": 0
  }
 },
 "tokenizer": "word",
 "train": {
  "steps": 8,
  "checkpoint_every": 4,
  "validate_every": 4,
  "log_every": 1,
  "optimizer": {
   "type": "adamw",
   "lr": 0.03
  }
 },
 "device": "cpu",
 "precision": "float32"
}
