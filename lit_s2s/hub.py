"""Turns a folder or a hub id into files on this machine."""

import json
import os
import re
import threading
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from lit_s2s.errors import InputError, Place, log

_SMALL_FILES = (
    *("config.json", "bert_config.json", "generation_config.json", "lit_s2s_tokenizer.json", "tokenizer_config.json"),
    *("tokenizer.json", "added_tokens.json", "special_tokens_map.json", "chat_template.jinja", "modules.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "tokenizer.model"),
)
_SENTENCE_TRANSFORMERS_FILES = ("1_Pooling/config.json", "sentence_bert_config.json")
_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_TIMEOUT_WITH_CACHE, _TIMEOUT_WITHOUT_CACHE = 5, 30  # seconds

_LOCAL_ADVICE = "set `model.pretrained` to a folder with it, or start from scratch with `model.pretrained=null`."
_MIRROR_ADVICE = "Set HF_ENDPOINT to a mirror, with HF_HUB_DISABLE_XET=1"


class _Failure(NamedTuple):
    cause: str
    remedy: str

    def refusal(self, what: str) -> InputError:
        return InputError(f"{what} could not be downloaded: {self.cause}. {self.remedy}; or {_LOCAL_ADVICE}")


class _Snapshot(NamedTuple):
    """One commit of a repository in the local cache. The folder is named after the commit."""

    repository: str
    folder: Path
    failure: _Failure | None = None  # why nothing more can be downloaded


def locate(name: str | os.PathLike[str], *, weights: bool = False) -> Path:
    """The folder of a checkpoint. From the hub come its settings and vocabulary, and its weights if asked.

    A hub id may end in ``@`` and a branch, a tag or a commit.
    """
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise InputError("this is a file. Name the folder that holds the config, vocabulary and weights.", path)
    repository, _, revision = str(name).partition("@")
    if path.is_absolute() or len(Path(repository).parts) > 2 or repository.startswith(".") or not repository.isascii():
        raise InputError("there is no such folder. Name a model folder or a hub id.", path)
    snapshot = _snapshot(repository, revision or "main")
    if weights:
        _fetch_weights(snapshot)
    return snapshot.folder


@cache
def _snapshot(repository: str, revision: str) -> _Snapshot:
    """Asked once in a process, so that a silent hub costs one wait and all files come from one commit."""
    import huggingface_hub

    cached = None
    try:
        found = (huggingface_hub.try_to_load_from_cache(repository, file, revision=revision) for file in _SMALL_FILES)
        cached = next((Path(file).parent for file in found if isinstance(file, str)), None)
        _check_hub_answers(repository, revision, _TIMEOUT_WITH_CACHE if cached else _TIMEOUT_WITHOUT_CACHE)
        folder = None
        for file in _SMALL_FILES:
            if path := _fetch(repository, folder.name if folder else revision, file):
                folder = path.parent
        if folder and (folder / "modules.json").exists():  # a model of sentence-transformers
            for file in _SENTENCE_TRANSFORMERS_FILES:
                _fetch(repository, folder.name, file)
    except Exception as error:  # the hub client lets errors of its HTTP library through
        failure = _explain(error)
        if cached is None:
            raise failure.refusal(f"{repository} is not a folder here, and") from error
        if not huggingface_hub.is_offline_mode():
            log.warning(
                "Using the cached copy of %s: %s. HF_HUB_OFFLINE=1 skips this check.", repository, failure.cause
            )
        return _Snapshot(repository, cached, failure)
    if folder is None:
        raise InputError("this repository has no config and no vocabulary. Name another.", repository)
    return _Snapshot(repository, folder)


def _check_hub_answers(repository: str, revision: str, seconds: int) -> None:
    """In a thread, because the client's timeout covers neither the DNS look-up nor the sum over several addresses."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    answer: Future[Any] = Future()

    def ask() -> None:
        try:
            url = hf_hub_url(repository, "config.json", revision=revision)
            answer.set_result(get_hf_file_metadata(url, timeout=2 * seconds))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        if answer.result(seconds).commit_hash is None:
            raise ConnectionError("what answered is not a model hub")
    except TimeoutError:
        raise TimeoutError(f"no answer within {seconds} s") from None
    except Exception as error:
        if not _is_missing_file(error):
            raise


def _fetch(repository: str, revision: str, file: str) -> Path | None:
    """None if the repository has no such file."""
    from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, try_to_load_from_cache

    is_commit = re.fullmatch("[0-9a-f]{40}", revision)  # a branch may have gained the file since
    if is_commit and try_to_load_from_cache(repository, file, revision=revision) is _CACHED_NO_EXIST:
        return None
    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:
        if _is_missing_file(error):
            return None
        raise


def _fetch_weights(snapshot: _Snapshot) -> None:
    """Many repositories hold two kinds of file. This takes the kind that is cached, or else the first that exists."""
    repository, folder, failure = snapshot

    def has(file: str) -> bool:
        return (folder / file).exists() or (failure is None and _fetch(repository, folder.name, file) is not None)

    cached = [file for file in _WEIGHT_FILES if (folder / file).exists()]
    if not cached and failure is None:
        log.info("Downloading the weights of %s.", repository)
    try:
        for file in filter(has, cached or _WEIGHT_FILES):
            shards = read_settings(folder / file).get("weight_map", {}).values() if file.endswith(".json") else ()
            if all(map(has, shards)):
                return
    except Exception as error:
        failure = _explain(error)
    if failure:
        _snapshot.cache_clear()  # a notebook's user will try again
        raise failure.refusal(f"The weights of {repository} are not in the cache, and")


def _is_missing_file(error: BaseException) -> bool:
    from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

    return _status(error) == 404 and not isinstance(error, RepositoryNotFoundError | RevisionNotFoundError)


def _status(error: BaseException) -> int | None:
    responses = (getattr(source, "response", None) for source in (error, error.__cause__))
    return next((response.status_code for response in responses if response is not None), None)


def _explain(error: BaseException) -> _Failure:
    from huggingface_hub import constants, errors, is_offline_mode

    if isinstance(error, errors.HFValidationError):
        return _Failure("it is not a hub id either", "Write one as OWNER/NAME")
    if is_offline_mode():
        return _Failure("HF_HUB_OFFLINE is set", "Unset it, and set HF_ENDPOINT if you need a mirror")
    if isinstance(error, errors.GatedRepoError):
        return _Failure("the repository is gated", "Accept its terms on the hub and set HF_TOKEN")
    if isinstance(error, errors.RevisionNotFoundError):
        return _Failure("the repository has no such revision", "Check what follows the @")
    if isinstance(error, errors.RepositoryNotFoundError) or _status(error) == 401:
        return _Failure(
            "the hub has no public repository of that name", "Check the name, or set HF_TOKEN if it is private"
        )
    if isinstance(error, OSError) and error.filename:
        return _Failure(f"{error.filename}: {error.strerror}", "Free some space, or set HF_HOME to another folder")
    detail = f"status {status}" if (status := _status(error)) else " ".join(str(error).split())[:160]
    return _Failure(f"{constants.ENDPOINT} failed ({detail or type(error).__name__})", _MIRROR_ADVICE)


def model_files(name: str) -> list[Path]:
    """The files of a model, a checkpoint or a run that is on this machine."""
    path = Path(name).expanduser()
    if path.is_file():
        return [path]
    folder, patterns = locate(name), [*_SMALL_FILES, *_WEIGHT_FILES, "*.safetensors", "*.bin", "*.ckpt", "config.yaml"]
    patterns += ["model.onnx*", "head.npz", "lit_s2s.json"]
    return [file for part in ("", "model", "checkpoints") for x in patterns for file in (folder / part).glob(x)]


def refuse_lfs_pointers(*files: Path) -> None:
    """A clone made without git-lfs has small text files in place of large ones."""
    for path in filter(Path.is_file, files):
        with path.open("rb") as file:
            if file.read(32).startswith(b"version https://git-lfs"):
                raise InputError("this is a git-lfs pointer, not the file. Run git lfs pull in its folder.", path)


def read_config(folder: Path) -> dict[str, Any]:
    return read_settings(folder / "config.json") or read_settings(folder / "bert_config.json")


def read_settings(path: Path) -> dict[str, Any]:
    """A checkpoint's JSON file, or nothing if it has none of that name."""
    if not path.is_file():
        return {}
    try:
        settings = json.loads(path.read_text(encoding="utf-8-sig", errors="replace"))
    except json.JSONDecodeError as error:
        raise InputError(
            f"not valid JSON ({error.msg}). Repair the file or fetch it again.", Place(str(path), error.lineno)
        ) from None
    if not isinstance(settings, dict):
        raise InputError("expected a JSON object. Repair the file or fetch it again.", path)
    return settings
