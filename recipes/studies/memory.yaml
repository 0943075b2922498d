# Can a recurrent encoder recall its first token up to 40 tokens later, with and without clipping?
recipe: quickstart
set:
  task: {metrics: [exact_match], output_ratio: 0, output_extra: 1}
  data:
    train: {type: recall, size: 10000, seed: 0}
    valid: {type: recall, size: 500, seed: 1}
    test: {type: recall, size: 500, seed: 2}
  tokenizer: word
  model.dim: 32
  model.encoder: {type: rnn, bidirectional: false, dropout: 0}
  model.decoder: {type: mlp, attention: none, dropout: 0}
  train: {steps: 300, validate_every: 300, batch_tokens: 64, optimizer: {type: adamw, lr: 1e-2}}
  search: greedy
grid:
  model.encoder.type: [rnn, gru, lstm]
  train.clip: [1, 0]
