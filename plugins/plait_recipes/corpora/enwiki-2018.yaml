description: >-
  3,041 untokenised English Wikipedia articles, 8 million words. It is no standard benchmark, and
  has no download: its files are wiki_00 to wiki_49 in the folder AA of the GitHub repository
  JohanMadsen/02807_Project, joined ten to a file.
credit: English Wikipedia's contributors, by way of a WikiExtractor extract published in 2018.
licence: CC BY-SA 3.0
data:
  train: {type: text, path: [wiki_00-09, wiki_10-19, wiki_20-29, wiki_30-39, wiki_40-49]}
  split: {valid: 0.005, test: 0.005}  # it has no standard splits
  languages: {text: en}
files:
  wiki_00-09:
    sha256: 996075c2e667eb726bc1d89817f49c2ae61bb932f4be30b3425d473725e2b25c
  wiki_10-19:
    sha256: d8be45795e83f7d59ba83232245152cb4bf35263981102acb22eeab497424bee
  wiki_20-29:
    sha256: ec488e61ce18cc34f0a3a2e129e3fd7a211b0316f16d3e838f3dc2a0f3dae8c2
  wiki_30-39:
    sha256: 6cc9ebd790908da1a55d28cc7c73236e410717f76b8c95a06384bffaaa434997
  wiki_40-49:
    sha256: e8c3bbc3384b593317ea91e0b570d957439987460ee592d30f7b4f9f83670e50
