{
 "recipe": "pipeline.yaml",
 "set": {
  "search": "greedy"
 },
 "variants": {
  "plain": {},
  "unclipped": {
   "train.clip": 0
  },
  "beam": {
   "search": "beam"
  }
 },
 "seeds": 1
}
