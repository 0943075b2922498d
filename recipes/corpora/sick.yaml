description: English sentence pairs with entailment labels and relatedness scores; 4,500 to train on, 500 to validate and 4,927 to test.
credit: Marelli et al. (2014), SemEval-2014 Task 1. Crowd labels.
licence: CC BY-NC-SA 3.0
data:  # for relatedness from 1 to 5, set each split's `label` to relatedness_score
  train: &table {type: tsv, path: SICK_train.txt, text: sentence_A, pair: sentence_B, label: entailment_judgment}
  valid: {<<: *table, path: SICK_trial.txt}
  test: {<<: *table, path: SICK_test_annotated.txt}
  languages: {text: en, pair: en}
files:
  SICK_train.txt:
    url: https://raw.githubusercontent.com/brmson/dataset-sts/e1d3375f5b3bc24f21aa4e46f96eb379e9fc1081/data/sts/sick2014/SICK_train.txt
    sha256: 266cf8047149bd1d68138dd30439f3122bff30069740ac6705bb6197d9f1b48e
  SICK_trial.txt:
    url: https://raw.githubusercontent.com/brmson/dataset-sts/e1d3375f5b3bc24f21aa4e46f96eb379e9fc1081/data/sts/sick2014/SICK_trial.txt
    sha256: 5a88cfb62f8c6bd2a3cce0f2421ba2cb8c2be5ab4a800f6f01e2c64aafb7db56
  SICK_test_annotated.txt:
    url: https://raw.githubusercontent.com/brmson/dataset-sts/e1d3375f5b3bc24f21aa4e46f96eb379e9fc1081/data/sts/sick2014/SICK_test_annotated.txt
    sha256: 2b8aa806658d6fc23c6824c83776c2d4fee7556000817b5ec0f982861413b7d0
