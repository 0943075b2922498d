# Does next-sentence prediction help on pairs? Each backbone is pre-trained once, briefly, and then
# fine-tuned for entailment with each seed.
recipe: transfer/bert
set:
  stages.backbone.train.steps: 500
  task.pair: true
  data: sick
  init.parts: [embedding, encoder]  # only nsp trains a pooler
  train.epochs: 2
  train.batch_tokens: 1024
grid:
  stages.backbone.objectives: [[mlm], [mlm, nsp]]
