"""A corpus, tokenized once into a file that every rank maps into memory."""

import hashlib
import json
import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import astuple
from pathlib import Path

import numpy as np
from tqdm import tqdm

from lit_s2s.data.corpus import Corpus
from lit_s2s.disk_cache import cached, fingerprint
from lit_s2s.errors import SPELLED_OUT, UNKNOWN, InputError, Notices, Place, log
from lit_s2s.tokenization.stream import Stream, StreamFormat, encode_stream
from lit_s2s.tokenization.tokenizer import Tokenizer

_LAYOUT = 2  # part of the fingerprint; raise it whenever the same input would give another file
_CHUNK_CHARACTERS = 1 << 18
_WORTH_PROCESSES = 1 << 23  # bytes

Chunk = tuple[list[tuple[str, bool, bool]], list[Place]]
Tally = tuple[int, Place | None]  # how many, and where the first is
Encoded = tuple[np.ndarray, Tally, Tally]  # codes, unknown tokens, spelled-out special tokens


def token_stream(corpus: Corpus, tokenizer: Tokenizer, style: StreamFormat, notices: Notices) -> tuple[Stream, str]:
    """The tokens, and a digest of them."""
    dtype = np.min_scalar_type(2 * len(tokenizer))

    def make(folder: Path) -> None:
        if corpus.paths:
            log.info("Tokenizing %s into %s.", corpus.name, folder.parent)
        corpus.reader.notices = found = Notices()
        digest = hashlib.sha256()
        with (folder / "tokens").open("wb") as file:
            file.write(style.initial_tokens().codes.astype(dtype).tobytes())
            empty = file.tell()
            for codes, *tallies in _encoded(corpus, tokenizer, style):
                file.write(content := codes.astype(dtype).tobytes())
                digest.update(content)
                for what, (count, place) in zip((UNKNOWN, SPELLED_OUT), tallies, strict=True):
                    if place:
                        found.add(what, place, count)
            if file.tell() <= empty + dtype.itemsize:
                raise InputError("there is no text in it. Name files that hold some.", corpus.name)
        summary = {"digest": digest.hexdigest(), "notices": found.entries()}
        (folder / "summary.json").write_text(json.dumps(summary), encoding="utf-8")

    state = tokenizer.state() | {"pre_tokenize": tokenizer.splitter and tokenizer.splitter.fingerprint}
    folder = cached("tokens", fingerprint(_LAYOUT, corpus.fingerprint, state, astuple(style)), make)
    summary = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
    for what, place, count in summary["notices"]:
        notices.add(what, Place(*place), count)
    codes = np.memmap(folder / "tokens", dtype, mode="r")
    notices.tokens += len(codes)
    return Stream(codes[:-1] if style.drops_last else codes), summary["digest"]


def _encoded(corpus: Corpus, tokenizer: Tokenizer, style: StreamFormat) -> Iterator[Encoded]:
    """``tokenizers`` has threads of its own. Splitting words is Python, and so needs processes."""
    splits_words = style.whole_words or tokenizer.splitter is not None
    # Forked, because a spawned process would run the user's script again.
    if not (splits_words and corpus.size > _WORTH_PROCESSES and sys.platform == "linux"):
        yield from (_encode(chunk, tokenizer, style) for chunk in _chunks(corpus))
        return
    workers = min(len(os.sched_getaffinity(0)), 32)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (tokenizer, style)) as pool:
        pending: deque[Future[Encoded]] = deque()
        for chunk in _chunks(corpus):
            pending.append(pool.submit(_encode_in_worker, chunk))
            if len(pending) > 2 * workers:  # Executor.map would read the whole corpus ahead
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _chunks(corpus: Corpus) -> Iterator[Chunk]:
    chunk: Chunk = [], []
    size, opens = 0, True
    with tqdm(desc="tokenizing", total=corpus.size, unit="B", unit_scale=True, leave=False, disable=None) as bar:
        for piece in corpus:
            chunk[0].append((piece.text, opens, piece.is_last))
            chunk[1].append(piece.place)
            size, opens = size + len(piece.text), piece.is_last
            if size >= _CHUNK_CHARACTERS:
                bar.update(sum(len(text.encode(errors="replace")) for text, _, _ in chunk[0]))
                yield chunk
                chunk, size = ([], []), 0
    if chunk[0]:
        yield chunk


def _encode(chunk: Chunk, tokenizer: Tokenizer, style: StreamFormat) -> Encoded:
    streams = list(encode_stream(tokenizer, style, chunk[0]))
    whole = Stream.join(streams)
    ids, ends = whole.ids, np.cumsum([len(stream.codes) for stream in streams])

    def tally(found: np.ndarray, ours: Sequence[int] | int = 0) -> Tally:
        by_piece = np.diff(np.concatenate([[0], found.cumsum()])[ends], prepend=0) - ours
        return int(by_piece.sum()), chunk[1][by_piece.nonzero()[0][0]] if by_piece.any() else None

    separators = [(len(style.opening) if opens else 0) + int(closes) for _, opens, closes in chunk[0]]
    return whole.codes, tally(ids == tokenizer.unk_id), tally(np.isin(ids, list(tokenizer.control_ids)), separators)


_worker: tuple[Tokenizer, StreamFormat]


def _start_worker(tokenizer: Tokenizer, style: StreamFormat) -> None:
    global _worker
    _worker = tokenizer, style
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """The worker of a killed run would wait for work for ever, and might keep that run's locks."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _encode_in_worker(chunk: Chunk) -> Encoded:
    return _encode(chunk, *_worker)
