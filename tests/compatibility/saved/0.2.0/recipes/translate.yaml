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
  "dim": 8,
  "encoder": {
   "type": "transformer",
   "layers": 1,
   "feed_forward": 8
  },
  "decoder": {
   "type": "transformer",
   "layers": 1,
   "feed_forward": 8
  }
 },
 "tokenizer": {
  "type": "bpe",
  "vocab_size": 290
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
 "precision": "float32"
}
