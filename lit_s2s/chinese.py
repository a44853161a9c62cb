"""Character classes that tokenizing, joining words and scoring agree on."""

import re

_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_KANA_AND_WIDE_FORMS = "\u3001-\u30ff\ufe30-\ufe4f\uff00-\uffef"

HAN = re.compile(f"[{_HAN}]")
UNSPACED = re.compile(f"[{_HAN}{_KANA_AND_WIDE_FORMS}]")  # written with no space on either side


def is_mostly_chinese(text: str) -> bool:
    """Whether the text has at least as many Chinese characters as words of other scripts."""
    rest, characters = UNSPACED.subn(" ", text)
    return characters > 0 and characters >= len(re.findall(r"[^\W\d_]+", rest))
