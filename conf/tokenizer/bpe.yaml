kind: bpe
pre_tokenize: null
