"""Opens a graph in onnxruntime, and turns its errors into messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lit_s2s.errors import InputError, is_out_of_memory


def open_session(graph: Path, threads: int = 0) -> Any:
    """If ``threads`` is 0, the session uses all cores."""
    try:
        import onnxruntime
    except ImportError:
        raise InputError(f"onnxruntime is not installed. Run: pip install -r {graph.parent}/requirements.txt") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # its errors are raised too
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


@contextmanager
def onnxruntime_errors(action: str, remedy: str, place: Path | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its errors have no common base
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())[-200:]
        raise InputError(f"onnxruntime cannot {action} ({cause}). {remedy}", place) from None
