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
 "init": {
  "from": "../respond"
 },
 "adapter": {
  "type": "lora",
  "rank": 2
 }
}
