kind: wordpiece
pre_tokenize: null
