description: Rare and new named entities of six types in social media; 3,394 sentences to train on, 1,009 to validate and 1,287 to test.
credit: Derczynski, Nichols, van Erp and Limsopatham (2017). Crowd labels, adjudicated by researchers.
licence: CC BY 4.0
data:
  train: {type: conll, path: wnut17train.conll}
  valid: {type: conll, path: emerging.dev.conll}
  test: {type: conll, path: emerging.test.annotated}
files:
  emerging.dev.conll:
    url: https://raw.githubusercontent.com/leondz/emerging_entities_17/e52a2d2a71ac1a051ca2d532eef28653c5c02603/emerging.dev.conll
    sha256: e053b752b8155113ca66e7db08af5f2f5f43ab993694e4774f1ec5bad42312d8
  emerging.test.annotated:
    url: https://raw.githubusercontent.com/leondz/emerging_entities_17/e52a2d2a71ac1a051ca2d532eef28653c5c02603/emerging.test.annotated
    sha256: 2aa79b764e56ec9264a1b30fdd9b70195bd00ff400b62edd8f399d5f13c178f0
  wnut17train.conll:
    url: https://raw.githubusercontent.com/leondz/emerging_entities_17/e52a2d2a71ac1a051ca2d532eef28653c5c02603/wnut17train.conll
    sha256: 731820e13f71af324c6b55a1575ec2ce59fbaa2a0806f8f0400b98d56cd6a7a5
