description: English web text with parts of speech and dependency trees; 12,544 sentences to train on, 2,001 to validate and 2,077 to test.
credit: Silveira et al. (2014) and the Universal Dependencies contributors, who corrected the trees by hand.
licence: The annotations are CC BY-SA 4.0. The texts remain their authors'.
data:
  train: {type: conllu, path: en_ewt-ud-train.conllu}
  valid: {type: conllu, path: en_ewt-ud-dev.conllu}
  test: {type: conllu, path: en_ewt-ud-test.conllu}
files:
  en_ewt-ud-dev.conllu:
    url: https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb/en_ewt-ud-dev.conllu
    sha256: 531a54ff90d6ab12201c5a50c3e78e6ddac4de69abc4bce5d275d3cd29efe2b6
  en_ewt-ud-test.conllu:
    url: https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb/en_ewt-ud-test.conllu
    sha256: e266e515a0a7547657ed3d90d9ba46487d6bd251f27ad4269d4e8a427c8555cd
  en_ewt-ud-train.conllu:
    url: https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb/en_ewt-ud-train.conllu
    sha256: 3fb78e2b55482c8ee00caa653af436c88c9e5bc9a73ce26e4ae3ddc79d2b7e7b
