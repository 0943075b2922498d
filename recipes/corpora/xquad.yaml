description: 1,190 questions on 240 paragraphs of SQuAD's development set, to test on. It reads the English; the Chinese is corpus:xquad/xquad.zh.json.
credit: Artetxe, Ruder and Yogatama (2020), who had part of SQuAD (Rajpurkar et al. 2016) professionally translated.
licence: CC BY-SA 4.0
data:
  test: {type: squad, path: xquad.en.json}
files:
  xquad.en.json:
    url: https://raw.githubusercontent.com/google-deepmind/xquad/7d30520c717524000f0d9d2f9c10a069acd9d285/xquad.en.json
    sha256: e4c57d1c9143aaa1c5d265ba5987a65f4e69528d2a98f29d6e75019b10344f29
  xquad.zh.json:
    url: https://raw.githubusercontent.com/google-deepmind/xquad/7d30520c717524000f0d9d2f9c10a069acd9d285/xquad.zh.json
    sha256: 691d0b3359bc6b8faa8de931dfdfe21d50a65861ae348e32a0d1a0190b0c8835
