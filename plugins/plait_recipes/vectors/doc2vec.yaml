# Paragraph vectors (Le and Mikolov 2014), one a record. `objectives=[pv_dm]` is the other model.
extends: vectors/skipgram
task: document_vectors
data: enwiki-2018-articles
objectives: [{type: pv_dbow, window: 5, negatives: 5, subsample: 1e-4}]
