"""``serve``."""

import ipaddress
import os
import signal
import socket
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

from lit_s2s.cli import models
from lit_s2s.errors import InputError, log
from lit_s2s.inference.predictor import Predictor

KEY_VARIABLE = "LIT_S2S_API_KEY"
_MOST_CONNECTIONS = 1000


def run_serve(options: Namespace) -> None:
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError("FastAPI or uvicorn is missing. Install lit-s2s with its extra [serve], or those two by name.")
    if (key := os.environ.get(KEY_VARIABLE)) is not None and not (key := key.strip()):
        raise InputError(f"{KEY_VARIABLE} is empty. Give it a key, or unset it to serve without one.")
    import uvicorn

    from lit_s2s.serving.app import create_app
    from lit_s2s.serving.requests import Limits

    saved, limits = models.open_model(options, "torch"), Limits()
    # OpenMP keeps a team for each thread that has used torch, and with more of them than cores, they sleep after each
    # operator. So the weights are loaded in a thread that ends.
    with ThreadPoolExecutor(1) as loader:
        predictors = loader.submit(_predictors, saved, options).result()
    app = create_app(predictors, key=key, batch_size=options.batch_size, limits=limits)
    with _listening(options.host, options.port) as listener:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # uvicorn calls it after the requests in flight
        host, port = listener.getsockname()[:2]
        if key is None and not ipaddress.ip_address(host).is_loopback:
            log.warning("Anyone who can reach this machine can use the model. To require a key, set %s.", KEY_VARIABLE)
        log.info("Serving %s at http://%s:%d/", options.model, f"[{host}]" if ":" in host else host, port)
        log.info("Limits: %s.", ", ".join(f"{name} {value:,}" for name, value in vars(limits).items()))
        config = uvicorn.Config(app, access_log=False, log_level="error", limit_concurrency=_MOST_CONNECTIONS)
        uvicorn.Server(config).run([listener])


def _predictors(saved: Any, options: Namespace) -> list[Predictor]:
    """One for each GPU. On a CPU, one that as many threads share."""
    if options.devices == 1:
        return [models.load_predictor(saved, options)]
    import torch

    from lit_s2s import hardware

    accelerator = "cpu" if models.runs_on_cpu(saved, options) else options.accelerator
    if hardware.choose_accelerator(hardware.this_machine(), accelerator, options.devices) == "cuda":
        given = {"precision": options.precision, "module": options.module}
        return [Predictor(saved, device=f"cuda:{number}", **given) for number in range(options.devices)]
    torch.set_num_threads(max(torch.get_num_threads() // options.devices, 1))
    return [models.load_predictor(saved, options)] * options.devices


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(f"Cannot listen on {host}, port {port} ({cause}). Set another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a body would wait 40 ms behind its headers
    return listener
