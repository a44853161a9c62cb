"""BERT's tokenizer, from a list of tokens or from training text."""

from collections import Counter
from collections.abc import Iterable, Sequence

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from lit_s2s.chinese import HAN
from lit_s2s.errors import InputError
from lit_s2s.tokenization.tokenizer import fold_case
from lit_s2s.tokenization.words import WordSplitter

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def wordpiece(tokens: Sequence[str], *, lowercase: bool) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordPiece({token: i for i, token in enumerate(tokens)}, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return backend


def has_capitals(tokens: Iterable[str]) -> bool:
    return any(token.isascii() and token != token.lower() and token[0] not in "[<" for token in tokens)


def count_vocabulary(texts: Iterable[str], size: int, *, lowercase: bool, splitter: WordSplitter | None) -> list[str]:
    """Every character, then the commonest whole words. Numbers stay digit by digit, so that unseen ones work.

    Counted here because the trainer of ``tokenizers`` breaks ties differently in each process.
    """
    if size <= len(SPECIAL_TOKENS):
        raise InputError(f"tokenizer.vocab_size is {size}. The special tokens alone take {len(SPECIAL_TOKENS)}.")
    backend = wordpiece(SPECIAL_TOKENS, lowercase=lowercase)
    seen: Counter[str] = Counter()
    for text in texts:
        text = text.encode(errors="replace").decode()
        seen.update(word for word, _ in backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(text)))
        if splitter:
            spans = splitter.spans(text := fold_case(text) if lowercase else text)
            seen.update(text[a:b] for a, b in spans if b - a > 1 and HAN.search(text, a, b))
    characters: Counter[str] = Counter()
    for word, count in seen.items():
        for character in word:
            characters[character] += count
            if len(word) > 1 and not HAN.match(character):
                characters["##" + character] += count
    words = Counter({word: count for word, count in seen.items() if count > 1 and len(word) > 1 and word.isalpha()})
    ranked = [token for group in (characters, words) for token in sorted(group, key=lambda t: (-group[t], t))]
    return [*SPECIAL_TOKENS, *ranked][:size]
