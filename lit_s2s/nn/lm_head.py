"""BERT's output layer over the vocabulary."""

import torch
from torch import Tensor, nn

from lit_s2s.nn.config import EncoderConfig
from lit_s2s.nn.encoder import ACTIVATIONS, initialize
from lit_s2s.nn.lm_loss import OutputLayer


class LanguageModelHead(nn.Module):
    """A tied head is handed the word vectors when they are needed, so no tensor has two names in a state dict."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.activation = config.hidden_act
        self.transform = nn.Linear(config.hidden_size, config.word_size)
        self.norm = nn.LayerNorm(config.word_size, config.layer_norm_eps)
        self.words = None if config.tie_word_embeddings else nn.Embedding(config.vocab_size, config.word_size)
        self.bias = nn.Parameter(torch.zeros(config.vocab_size))
        initialize(self, config.initializer_range)

    def forward(self, hidden: Tensor) -> Tensor:
        """What the output layer reads, ``[tokens, embedding]``."""
        return self.norm(ACTIVATIONS[self.activation](self.transform(hidden)))

    def output_layer(self, word_vectors: Tensor) -> OutputLayer:
        return OutputLayer(word_vectors if self.words is None else self.words.weight, self.bias)

    def logits(self, hidden: Tensor, word_vectors: Tensor) -> Tensor:
        return self.output_layer(word_vectors).logits(self(hidden))
