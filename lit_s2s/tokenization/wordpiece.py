"""WordPiece, from a list of tokens or from training text."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from lit_s2s.chinese import HAN
from lit_s2s.errors import InputError
from lit_s2s.tokenization.tokenizer import fold_case
from lit_s2s.tokenization.words import WordSplitter

_SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_CHINESE_WORD = re.compile(f"{HAN.pattern}{{2,}}")
_AFTER_HAN = re.compile("(?<=[\u4e00-\u9fa5])[\u4e00-\u9fa5]+")
_WORDS_WITH_SPACE = r" ?[^\W\d\p{Han}]{1,24}| ?\d{1,24}| {1,24}|[\s\S]"


def wordpiece(tokens: Sequence[str], *, lowercase: bool = False, exact: bool = False) -> tokenizers.Tokenizer:
    """BERT's pipeline, which drops white space; or an ``exact`` one, in which white space is part of the tokens."""
    backend = tokenizers.Tokenizer(models.WordPiece({token: i for i, token in enumerate(tokens)}, unk_token="[UNK]"))
    if exact:
        backend.pre_tokenizer = pre_tokenizers.Split(Regex(_WORDS_WITH_SPACE), "isolated")
        backend.decoder = decoders.Sequence([decoders.Replace(Regex(r"\A##(?=[\s\S])"), ""), decoders.Fuse()])
    else:
        backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.decoder = decoders.WordPiece()
    return backend


def share_with_capitals(tokens: Iterable[str]) -> float:
    """Of the tokens in Latin letters, without the special ones."""
    latin = [token for token in tokens if token.isascii() and token.lower() != token.upper() and token[0] not in "[<"]
    return sum(token != token.lower() for token in latin) / max(len(latin), 1)


def has_chinese_words(tokens: Collection[str]) -> bool:
    """Google's vocabulary has no token of several Chinese characters. In WoBERT's, half of the tokens do."""
    return sum(map(bool, map(_CHINESE_WORD.fullmatch, tokens))) > len(tokens) / 10


def has_chinese_continuations(tokens: Iterable[str]) -> bool:
    return any(token.startswith("##") and HAN.match(token, 2) for token in tokens)


def train_wordpiece(
    texts: Iterable[str], size: int, *, exact: bool, lowercase: bool, splitter: WordSplitter | None
) -> tokenizers.Tokenizer:
    """Every character, then the commonest whole words. Numbers stay digit by digit, so that unseen ones work.

    Counted here because the trainer of ``tokenizers`` breaks ties differently in each process.
    """
    backend = wordpiece(_SPECIAL_TOKENS, lowercase=lowercase, exact=exact)
    seen: Counter[str] = Counter()
    for text in texts:
        seen.update("".join(_AFTER_HAN.findall(text)))  # each is a word of its own, which is quicker to count here
        rest = _AFTER_HAN.sub("", text)
        normal = rest if exact else backend.normalizer.normalize_str(rest)
        seen.update(word for word, _ in backend.pre_tokenizer.pre_tokenize_str(normal))
        if splitter:
            spans = splitter.spans(text := fold_case(text) if lowercase else text)
            seen.update(text[a:b] for a, b in spans if b - a > 1 and HAN.search(text, a, b))
    characters: Counter[str] = Counter()
    for word, count in seen.items():
        for character in word:
            characters[character] += count
            if (len(word) > 1 or character.isalnum() or character == " ") and not HAN.match(character):
                characters["##" + character] += count
    least = len(_SPECIAL_TOKENS) + (len(characters) if exact else 1)
    if size < least:
        raise InputError(f"`tokenizer.vocab_size` is {size}. This text needs at least {least}.")
    words = Counter({w: n for w, n in seen.items() if n > 1 and len(w) > 1 and (w.strip().isalpha() or w.isspace())})
    ranked = [token for group in (characters, words) for token in sorted(group, key=lambda t: (-group[t], t))]
    return wordpiece([*_SPECIAL_TOKENS, *ranked][:size], lowercase=lowercase, exact=exact)
