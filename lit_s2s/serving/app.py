"""The routes: ``POST /predict``, ``GET /health`` and ``GET /``."""

import asyncio
import secrets
import traceback
from collections.abc import Sequence
from dataclasses import asdict
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from starlette.requests import ClientDisconnect

from lit_s2s.data.writing.sheets import json_line
from lit_s2s.errors import InputError, is_out_of_memory, log
from lit_s2s.inference.predictor import BATCH_SIZE, Predictor
from lit_s2s.processing.embed import VectorProcessor
from lit_s2s.serving.batcher import Batcher
from lit_s2s.serving.requests import Limits, Refusal, parse_request
from lit_s2s.wording import as_request_option, reword

_BODY_SECONDS = 30
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def create_app(
    predictors: Sequence[Predictor], *, key: str | None = None, batch_size: int = BATCH_SIZE, limits: Limits = Limits()
) -> FastAPI:
    """``predictors`` are one model, once for each device."""
    app, processor, batcher = FastAPI(openapi_url=None), predictors[0].processor, Batcher(predictors, batch_size)
    page, pending = files(__package__).joinpath("page.html").read_text(encoding="utf-8"), 0
    about = {"status": "ok", **_describe(predictors[0]), "needs_key": key is not None, "limits": asdict(limits)}

    async def answer(http: Request) -> dict[str, Any]:
        nonlocal pending
        if key is not None:
            _check_key(http, key)
        body = await _read_body(http, limits.body_bytes)
        if pending >= limits.queue:
            raise Refusal(503, f"The queue is full, with {limits.queue} requests. Try again in a moment.")
        pending += 1
        try:
            request = await asyncio.to_thread(parse_request, body, processor, limits)
            results = await asyncio.wrap_future(batcher.submit(request))
        finally:
            pending -= 1
        return {"results": results, "warnings": [reword(warning, as_request_option) for warning in request.warnings]}

    @app.post("/predict")
    async def predict(http: Request) -> Response:
        try:
            return _json(await answer(http))
        except Exception as error:
            refusal = _as_refusal(error)
            return _json({"error": str(refusal)}, refusal.status)

    @app.exception_handler(404)
    @app.exception_handler(405)
    async def no_route(http: Request, error: Any) -> Response:
        return _json({"error": "The routes are POST /predict, GET /health and GET /."}, error.status_code)

    @app.get("/health")
    async def health() -> Response:
        return _json(about | {"queued": pending})

    @app.get("/")
    async def index() -> Response:
        return HTMLResponse(page)

    return app


def _describe(predictor: Predictor) -> dict[str, Any]:
    """What the page needs to know. It is public, so it has no labels and no paths."""
    processor = predictor.processor
    about: dict[str, Any] = {"task": processor.spec.task, "precision": predictor.precision}
    about |= {
        name: getattr(processor.settings, name) for name in ("kind", "pairs") if hasattr(processor.settings, name)
    }
    if isinstance(processor, VectorProcessor):
        about["pairs"] = None  # it takes one text or two
    if hasattr(processor.settings, "decode"):
        about["decode"] = {name: x for name, x in vars(processor.settings.decode).items() if name != "choices"}
    return about


def _check_key(http: Request, key: str) -> None:
    scheme, _, token = http.headers.get("authorization", "").partition(" ")
    given = token if scheme.lower() == "bearer" else http.headers.get("x-api-key", "")
    if not secrets.compare_digest(given.encode("latin-1"), key.encode()):
        raise Refusal(401, "The API key is missing or wrong. Send it in the header Authorization: Bearer KEY.")


async def _read_body(http: Request, limit: int) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in http.stream():
                body += chunk
                if len(body) > limit:
                    raise Refusal(413, f"The body is over the limit of {limit:,} bytes. Send less text at a time.")
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, f"The whole body did not arrive within {_BODY_SECONDS} seconds. Send it again.") from None
    return bytes(body)


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InputError):
        return Refusal(422, reword(error.template, as_request_option))
    if is_out_of_memory(error):
        return Refusal(413, "This request needs more memory than the server has. Send less text, or fewer beams.")
    # An error's own message may quote the user's text.
    log.error("A request failed with %s:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return Refusal(500, f"The model failed on this request ({type(error).__name__}). The server's log says where.")


def _json(content: dict[str, Any], status: int = 200) -> Response:
    body = json_line(content).encode(errors="backslashreplace")
    return Response(body, status, _HEADERS.get(status), "application/json")
