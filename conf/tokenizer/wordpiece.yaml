pre_tokenize: null
