# Position schemes, trained on Multi30k's pairs of up to 20 tokens and scored on all lengths.
extends: studies/positions
recipe: translate/transformer
set: {task.max_length: 20}
