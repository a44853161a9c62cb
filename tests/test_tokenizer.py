import multiprocessing
import pickle

import jieba
import pytest
import tokenizers
import transformers
from helpers import TOKENS, write_vocabulary
from hypothesis import given
from hypothesis import strategies as st

from lit_s2s import InputError, load_tokenizer
from lit_s2s.tokenization.loading import save_tokenizer
from lit_s2s.tokenization.tokenizer import Tokenizer
from lit_s2s.tokenization.wordpiece import train_wordpiece


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    return write_vocabulary(tmp_path_factory.mktemp("vocabulary"))


@pytest.fixture(scope="module")
def tokenizer(vocabulary):
    return load_tokenizer(vocabulary)


def test_ids_and_offsets_equal_transformers(tokenizer):
    text = "我爱 NEW\u200b York的夜景，买iPhone12[MASK]龘😀 Thé"
    reference = transformers.BertTokenizer(vocab=tokenizer.vocab, do_lower_case=True)
    expected = reference(text, add_special_tokens=False, return_offsets_mapping=True)
    assert tuple(tokenizer.encode(text)) == (expected["input_ids"], expected["offset_mapping"])


def test_lower_cases_only_a_vocabulary_with_no_capitals(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    write_vocabulary(tmp_path, [*TOKENS, "<S>"])
    assert load_tokenizer(tmp_path).tokenize("New") == ["new"]
    assert load_tokenizer(tmp_path, lowercase=False).tokenize("New") == ["[UNK]"]
    save_tokenizer(load_tokenizer(tmp_path, lowercase=False), tmp_path)
    assert load_tokenizer(tmp_path).tokenize("New") == ["[UNK]"]
    assert load_tokenizer(write_vocabulary(tmp_path / "cased", [*TOKENS, "New"])).tokenize("New") == ["New"]


def test_a_line_separator_in_the_vocabulary_shifts_no_id(tmp_path):
    tokenizer = load_tokenizer(write_vocabulary(tmp_path, [*TOKENS, "\u2028", "##\u2028", "龘"]))
    assert tokenizer.encode("龘").ids == [len(TOKENS) + 2]


def test_jieba_with_a_user_word_survives_saving_pickling_and_spawning(tmp_path, vocabulary):
    (tmp_path / "words.txt").write_text("量子退火 10 n\n", encoding="utf-8")
    tokenizer = load_tokenizer(vocabulary, pre_tokenize="jieba", user_dict=tmp_path / "words.txt")
    text = "北京的量子退火[MASK]上海 iPhone12"
    assert tokenizer.tokenize(text) == ["北京", "的", "量子退火", "[MASK]", "上", "海", "iphone", "##12"]
    expected = tokenizer.encode(text)
    assert [text[a:b] for a, b in expected.offsets[2:4]] == ["量子退火", "[MASK]"]

    save_tokenizer(tokenizer, tmp_path)
    (tmp_path / "words.txt").unlink()
    assert load_tokenizer(tmp_path).encode(text) == expected
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(pickle.loads(pickle.dumps(tokenizer)).encode, [text]) == expected
    assert load_tokenizer(vocabulary, pre_tokenize="jieba").tokenize("量子退火") == list("量子退火")


def test_any_function_can_split_words(vocabulary):
    for splitter in ("textwrap.wrap", "builtins:str.split", str.split):
        tokenizer = pickle.loads(pickle.dumps(load_tokenizer(vocabulary, pre_tokenize=splitter)))
        assert tokenizer.tokenize("北京") == ["北京"]
        assert tokenizer.tokenize("在北京") == ["在", "北", "京"]
    assert load_tokenizer(vocabulary, pre_tokenize=jieba.lcut).splitter.name == "jieba:lcut"
    with pytest.raises(InputError, match="no import path"):
        load_tokenizer(vocabulary, pre_tokenize=lambda text: [text])
    with pytest.raises(InputError, match="cannot be imported"):
        load_tokenizer(vocabulary, pre_tokenize="no.such.thing").encode("好")
    with pytest.raises(InputError, match="unchanged and in order"):
        load_tokenizer(vocabulary, pre_tokenize="builtins.reversed").encode("你好")


@given(text=st.text(st.characters() | st.sampled_from("北京İ \u0301\ud800"), max_size=30))
def test_offsets_stay_in_order_with_a_splitter(vocabulary, text):
    offsets = load_tokenizer(vocabulary, pre_tokenize=str.split).encode(text).offsets
    assert all(0 <= start < end <= len(text) for start, end in offsets)
    assert offsets == sorted(offsets)


@pytest.mark.parametrize(
    ("tokens", "source", "text"),
    [
        ("我 爱 new york 的 夜 ##景", "", "我爱new york的夜景"),
        ("我 爱 new york 的 夜 ##景", "在New  York", "我爱New York的夜景"),
        ("买 iphone ##12 [SEP]", "去 买 iPhone12", "买iPhone12"),
        ("张 [UNK] 去 [UNK] 海", "😀好，龘海的张燚", "张燚去龘海"),
        ("的 ls - svm", "LS-SVM好", "的LS-SVM"),
        ("new york , the cat .", "The end of the day", "new york, the cat."),
        ("北 京 大 学", "北 京 大 学", "北京大学"),
    ],
)
def test_decoded_text_reads_as_typed(tokenizer, tokens, source, text):
    assert tokenizer.decode([tokenizer.vocab[token] for token in tokens.split()], source) == text


def test_a_built_vocabulary_covers_its_text_and_unseen_numbers():
    texts = ["the cat 花了25元", "the Dog 花了25元或70元"]
    tokenizer = Tokenizer(train_wordpiece(texts, 99, exact=False, lowercase=False, splitter=None))
    assert tokenizer.tokenize("the 572 Dog花") == ["the", "5", "##7", "##2", "D", "##o", "##g", "花"]


def test_bytes_of_one_character_share_its_offsets():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = Tokenizer(backend)
    ids, offsets = tokenizer.encode("a龘😀b")
    assert offsets == [(0, 1), *[(1, 2)] * 3, *[(2, 3)] * 4, (3, 4)]
    assert tokenizer.decode(ids) == "a龘😀b"
