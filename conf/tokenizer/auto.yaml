# The checkpoint's own tokenizer; from scratch, WordPiece built from the training text.
{}
