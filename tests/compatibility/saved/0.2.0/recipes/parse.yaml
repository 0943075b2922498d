{
 "task": {
  "type": "parse",
  "arc_dim": 4,
  "relation_dim": 4
 },
 "data": {
  "train": {
   "type": "conllu",
   "path": "../data/train.conllu"
  },
  "valid": {
   "type": "conllu",
   "path": "../data/valid.conllu"
  }
 },
 "model": {
  "dim": 4,
  "encoder": {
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
