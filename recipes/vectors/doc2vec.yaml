# Paragraph vectors (Le and Mikolov 2014), one a record. `objectives=[pv_dbow]` is the other model.
extends: vectors/skipgram
task: document_vectors
data: enwiki-2018-articles
objectives: [{type: pv_dm, window: 5, negatives: 5, subsample: 1e-4}]
train: {epochs: 20}  # a short document gets few updates in each
