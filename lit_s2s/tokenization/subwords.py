"""Byte-level BPE and SentencePiece. Both end up as ``tokenizers`` pipelines, so one class serves every kind."""

import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from lit_s2s.errors import InputError

_SPACE = "▁"
_LITERAL_SPACE_MARK = "\ufdd0"  # a noncharacter stands in for a ▁ in the text, which would otherwise decode as a space
_NEVER_MATCHED = -1000.0


def byte_level(model: models.BPE) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return backend


def train_bpe(texts: Iterable[str], size: int) -> tokenizers.Tokenizer:
    specials, alphabet = ["<s>", "<pad>", "</s>", "<mask>"], pre_tokenizers.ByteLevel.alphabet()
    if size < len(specials) + len(alphabet):
        raise InputError(f"`tokenizer.vocab_size` is {size}. Byte-level BPE needs at least 260.")
    backend = byte_level(models.BPE())
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(texts, trainer)
    return backend


def train_sentencepiece(texts: Iterable[str], size: int) -> tuple[tokenizers.Tokenizer, bytes]:
    """A unigram model that normalises nothing and falls back to bytes; also as SentencePiece's own file."""
    import sentencepiece

    def sentences() -> Iterator[str]:
        for text in texts:
            yield from re.findall(r"[^\n]{1,1000}", text.replace(_SPACE, _LITERAL_SPACE_MARK))

    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=sentences(),
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            add_dummy_prefix=False,
            allow_whitespace_only_pieces=True,
            user_defined_symbols=["\n"],
            byte_fallback=True,
            required_chars="<>x0123456789ABCDEF",  # or "<0x41>" in a text could be taken for the byte
            split_digits=True,
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        needed = re.search(r"required_chars\. \d+ vs (\d+)", str(error))
        if needed:
            raise InputError(f"`tokenizer.vocab_size` is {size}. This text needs at least {needed[1]}.") from None
        raise InputError(f"SentencePiece cannot train on this text ({error}). Give it more text.") from None
    return from_sentencepiece(model.getvalue()), model.getvalue()


def from_sentencepiece(content: bytes) -> tokenizers.Tokenizer:
    from sentencepiece import sentencepiece_model_pb2

    proto: Any = sentencepiece_model_pb2.ModelProto.FromString(content)
    spec, training = proto.normalizer_spec, proto.trainer_spec
    model: models.Model
    if training.model_type == training.UNIGRAM:
        # SentencePiece never finds control and byte pieces in text; tokenizers would, but for their scores.
        scores = [(p.piece, p.score if p.type in (p.NORMAL, p.USER_DEFINED) else _NEVER_MATCHED) for p in proto.pieces]
        model = models.Unigram(scores, training.unk_id, training.byte_fallback)
    else:
        ids = {piece.piece: number for number, piece in enumerate(proto.pieces)}
        merges = [(t[:n], t[n:]) for t in ids for n in range(1, len(t)) if t[:n] in ids and t[n:] in ids]
        unknown = proto.pieces[training.unk_id].piece
        model = models.BPE(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=training.byte_fallback)

    rules = spec.precompiled_charsmap
    steps: list[Any] = [normalizers.Precompiled(rules) if rules else normalizers.Replace(_SPACE, _LITERAL_SPACE_MARK)]
    decoding = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    decoding.append(decoders.Replace(_LITERAL_SPACE_MARK, _SPACE))
    if spec.remove_extra_whitespaces:
        steps.append(normalizers.Replace(Regex("^ +| +$| (?= )"), ""))
    if spec.add_dummy_prefix:
        steps.append(normalizers.Prepend(_SPACE))
        decoding.append(decoders.Strip(" ", 1, 0))
    backend = tokenizers.Tokenizer(model)
    backend.normalizer = normalizers.Sequence([*steps, normalizers.Replace(" ", _SPACE)])
    backend.decoder = decoders.Sequence(decoding)
    backend.add_special_tokens([p.piece for p in proto.pieces if p.type in (p.CONTROL, p.UNKNOWN)])
    return backend
