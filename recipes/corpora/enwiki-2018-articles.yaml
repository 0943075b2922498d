description: The 3,041 articles of enwiki-2018, one a record, with none held out.
credit: English Wikipedia's contributors, by way of a WikiExtractor extract published in 2018.
licence: CC BY-SA 3.0
data:
  train:
    type: text
    record: document
    path:
      - corpus:enwiki-2018/wiki_00-09
      - corpus:enwiki-2018/wiki_10-19
      - corpus:enwiki-2018/wiki_20-29
      - corpus:enwiki-2018/wiki_30-39
      - corpus:enwiki-2018/wiki_40-49
