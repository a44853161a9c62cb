"""Results on stdout; our own progress and warnings on stderr; nothing from libraries."""

import gc
import io
import logging
import os
import shlex
import subprocess
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module

from tqdm import tqdm

from lit_s2s.cli.parent_watchdog import bound_to_parent
from lit_s2s.cluster import is_first_rank, launched_as
from lit_s2s.errors import InputError, Stopped, is_out_of_memory, log, no_room
from lit_s2s.metrics.names import by_type, commonest_types, overall, shown
from lit_s2s.wording import Spelling, reword


class _AboveBars(logging.Handler):
    def __init__(self, spelling: Spelling) -> None:
        super().__init__()
        self.spelling = spelling

    def emit(self, record: logging.LogRecord) -> None:
        message = reword(record.getMessage(), self.spelling)
        tqdm.write(f"Warning: {message}" if record.levelno == logging.WARNING else message, file=sys.stderr)


@contextmanager
def command(spelling: Spelling) -> Iterator[None]:
    """Set the console up, and turn a user's fault into one message, with its settings as this command spells them."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    log.handlers, log.propagate = [_AboveBars(spelling)], False
    log.setLevel(logging.INFO if is_first_rank() else logging.ERROR)
    for name, value in {"HF_HUB_VERBOSITY": "error", "TRANSFORMERS_VERBOSITY": "error"}.items():
        os.environ.setdefault(name, value)
    if not (sys.stderr.isatty() and is_first_rank()):
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    with _without_exit_hooks_on_failure():
        try:
            with bound_to_parent():
                yield
                sys.stdout.flush()
        except Stopped as stop:
            if is_first_rank():
                print(reword(str(stop), spelling), file=sys.stderr)
            # Lightning would kill the first rank over a failing status from a rank that it has started.
            sys.exit(stop.status if is_first_rank() or launched_as() else 0)
        except BrokenPipeError:  # the reader, such as head, has all that it wants
            _discard_stdout()
            sys.exit(141)
        except Exception as error:
            if (message := _explain(error)) is None:
                raise
            sys.exit(f"Error: {reword(message, spelling)}")
        except KeyboardInterrupt:
            sys.exit(130)


def _explain(error: Exception) -> str | None:
    """None for a fault of ours, which should show its traceback."""
    if isinstance(error, InputError):
        return error.template
    if is_out_of_memory(error):
        return getattr(error, "__notes__", ["Out of memory. Close other programs, or raise this process's limit."])[0]
    if isinstance(error, OSError) and error.filename is not None:
        return (
            f"{error.filename2 or error.filename}: {error.strerror}. Check the path, its permissions and the free "
            "space, and that no other program has it open."
        )
    if cause := no_room(error):
        try:
            sys.stdout.flush()
        except OSError:
            _discard_stdout()
        return f"There is no room to write the output ({cause}). Free some space, or send it to another disk."
    return None


def _discard_stdout() -> None:
    """Python would try to write what is left in its buffer at exit, and fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _without_exit_hooks_on_failure() -> Iterator[None]:
    """If one rank fails alone, NCCL's exit hook waits for the others, which wait for that rank in a collective."""
    try:
        yield
    except BaseException as error:
        distributed = sys.modules.get("torch.distributed")
        if not (distributed and distributed.is_available() and distributed.is_initialized()):
            raise
        status = error.code if isinstance(error, SystemExit) else traceback.format_exc()
        try:
            if isinstance(status, str):
                print(status, file=sys.stderr)
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(1 if isinstance(status, str) else status or 0)


def import_quietly(package: str) -> None:
    """Import torch or Lightning. Lightning sets its log levels on import, so they can only be lowered afterwards."""
    if not sys.warnoptions:
        warnings.filterwarnings("ignore", module=r"(lightning|torch|torchmetrics|jieba|huggingface_hub)(\.|$)")
    if package not in sys.modules:
        gc.disable()  # importing makes a million long-lived objects, which the collector would scan again and again
        import_module(package)
        gc.freeze()
        gc.enable()
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    # This one logs only when it ends the run because a rank has died.
    logging.getLogger("lightning.fabric.strategies.launchers").setLevel(logging.INFO)


def quoted(argument: str) -> str:
    """For the user to paste into a shell. The one of Windows knows no single quotes."""
    return subprocess.list2cmdline([argument]) if sys.platform == "win32" else shlex.quote(argument)


def score_table(split: str, scores: Mapping[str, float], notes: Mapping[str, str]) -> str:
    """Overall scores on one line, then a row for each type where names read ``metric/type``."""
    words = [f"{name} {shown(value)}" for name, value in overall(scores).items()]
    lines = [f"{split}: " + "  ".join(words + [f"({name}: {note})" for name, note in notes.items()])]
    if rows := commonest_types(scores):
        lines.append("".join(f"{metric:>11}" for metric in next(iter(rows.values()))) + "  type")
        lines += ["".join(f"{shown(x):>11}" for x in row.values()) + f"  {kind}" for kind, row in rows.items()]
        if others := len(by_type(scores)) - len(rows):
            lines.append(f"... and {others:,} rarer types")
    return "\n".join(lines)
