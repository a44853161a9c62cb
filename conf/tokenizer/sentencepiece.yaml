kind: sentencepiece
pre_tokenize: null
