{
 "task": {
  "type": "translate",
  "output_ratio": 1,
  "output_extra": 1
 },
 "data": {
  "train": {
   "type": "tsv",
   "path": "../data/train.tsv"
  },
  "valid": {
   "type": "tsv",
   "path": "../data/valid.tsv"
  }
 },
 "model": {
  "dim": 4,
  "encoder": {
   "type": "gru",
   "layers": 1
  },
  "decoder": {
   "type": "gru",
   "layers": 1,
   "attention": "additive"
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
 "precision": "float32",
 "target_tokenizer": "word"
}
