"""Character classes that tokenizing, joining words and scoring agree on; and rhymes."""

import re
from functools import cache

from lit_s2s.errors import InputError

_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_KANA_AND_WIDE_FORMS = "\u3001-\u30ff\ufe30-\ufe4f\uff00-\uffef"

HAN = re.compile(f"[{_HAN}]")
UNSPACED = re.compile(f"[{_HAN}{_KANA_AND_WIDE_FORMS}]")  # written with no space on either side

# Finals that rhyme in each of the modern rhyme books: 十三辙, 中华新韵 and 中华通韵. "-i" is that of zhi and zi.
_RHYMES = "a ia ua|o uo|e|ie ve|ai uai|ei uei|ao iao|ou iou|an ian uan van|en in uen vn|ang iang uang|eng ing ueng"
_RHYMES += "|ong iong|i|-i|u|v|er"
_RHYME_OF = {final: group.split()[0] for group in _RHYMES.split("|") for final in group.split()}


def is_mostly_chinese(text: str) -> bool:
    """Whether the text has at least as many Chinese characters as words of other scripts."""
    rest, characters = UNSPACED.subn(" ", text)
    return characters > 0 and characters >= len(re.findall(r"[^\W\d_]+", rest))


@cache
def rhyme_group(character: str) -> str:
    """By its commonest reading in Mandarin, whatever the tone. It is empty if the character has none."""
    try:
        from pypinyin import Style, lazy_pinyin
    except ImportError:
        raise InputError("Rhymes need pypinyin. Install lit-s2s with its extra [rhyme].") from None
    initial, final = (lazy_pinyin(character, style)[0] for style in (Style.INITIALS, Style.FINALS))
    is_apical = final == "i" and initial in ("zh", "ch", "sh", "r", "z", "c", "s")
    return _RHYME_OF.get("-i" if is_apical else final, "")
