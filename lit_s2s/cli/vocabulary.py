"""``lit-s2s tokenizer train``, ``trim`` and ``extend``."""

from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lit_s2s import hub
from lit_s2s.cli.models import reading_options
from lit_s2s.cli.output import check_new_folder
from lit_s2s.data import RECORD_TYPES
from lit_s2s.data.corpus import Corpus
from lit_s2s.data.files import DataFile
from lit_s2s.data.paths import find_files
from lit_s2s.data.reading import Reader
from lit_s2s.errors import InputError
from lit_s2s.schema import TokenizerSettings
from lit_s2s.storage.atomic import filling

if TYPE_CHECKING:
    from lit_s2s.tokenization.revision import Revision
    from lit_s2s.tokenization.tokenizer import Tokenizer


def train(options: Namespace) -> None:
    from lit_s2s.tokenization.building import train_into
    from lit_s2s.tokenization.loading import load_tokenizer

    output = check_new_folder(options.output)
    with filling(output) as draft:
        train_into(TokenizerSettings(kind=options.kind, vocab_size=options.vocab_size), draft, _corpus(options))
    print(f"{len(load_tokenizer(output)):,} tokens. Use it with: tokenizer.path={output}")


def trim(options: Namespace) -> None:
    from lit_s2s.tokenization import revision

    corpus = _corpus(options)
    _revise(options, lambda tokenizer: revision.trim(tokenizer, (piece.text for piece in corpus)))


def extend(options: Namespace) -> None:
    from lit_s2s.tokenization import revision

    words = [line.strip() for line in DataFile(Path(options.words).expanduser()).lines() if line.strip()]
    if not words:
        raise InputError("there are no words in it. Give one on each line.", options.words)
    _revise(options, lambda tokenizer: revision.extend(tokenizer, words))


def _revise(options: Namespace, change: "Callable[[Tokenizer], Revision]") -> None:
    from lit_s2s.tokenization.loading import load_tokenizer, save_tokenizer

    output = check_new_folder(options.output)
    before = load_tokenizer(options.model, pre_tokenize=options.pre_tokenize)
    revision = change(before)
    if not Path(options.model).expanduser().is_file() and hub.read_config(hub.locate(options.model)):
        from lit_s2s.storage.pretrained import Pretrained
        from lit_s2s.storage.vocabulary import write_revised

        write_revised(Pretrained(options.model), before, revision, output)
        setting = "model.pretrained"
    else:
        with filling(output) as draft:
            save_tokenizer(revision.tokenizer, draft)
        setting = "tokenizer.path"
    print(f"{len(before):,} tokens are now {len(revision.tokenizer):,}. Use it with: {setting}={output}")


def _corpus(options: Namespace) -> Corpus:
    """Unless a task is named: pairs if the files are tables or JSON that hold them, and otherwise text."""

    def read_as(task: str) -> Corpus:
        corpus = Corpus(
            options.files, Reader(RECORD_TYPES[task], **reading_options(options), document=options.document)
        )
        corpus.check()
        return corpus

    if not options.task and all(
        {".json", ".jsonl", ".tsv", ".csv"} & set(p.suffixes) for p in find_files(options.files)
    ):
        with suppress(InputError):
            return read_as("seq2seq")
    return read_as(options.task or "clm")
