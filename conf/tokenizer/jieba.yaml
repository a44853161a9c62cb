pre_tokenize: jieba
