"""Our BERT-family encoder, and models from transformers behind the same protocol."""
