"""Read requests and write answers. A body is of limited size, and strict JSON of limited depth."""

import sqlite3
from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic_core import from_json, to_json
from starlette.exceptions import HTTPException
from starlette.types import Receive

from mops_ppl.service import limits
from mops_ppl.service.limits import Refusal

EXPLAINED = (Refusal, RequestValidationError, ValueError, TypeError, sqlite3.OperationalError)


class StrictRoute(APIRoute):
    """A route that reads its body as `read_body` and `parse` do."""

    def get_route_handler(self) -> Any:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            return await handler(_StrictRequest(request.scope, request.receive))

        return handle


class _StrictRequest(Request):
    # FastAPI lets no exception but its own out of its parser.

    async def body(self) -> bytes:
        try:
            self._body = await read_body(self.receive)
        except Refusal as refusal:
            raise HTTPException(refusal.status, refusal.detail) from None
        return self._body

    async def json(self) -> Any:
        try:
            return parse(self._body)
        except ValueError as error:
            raise HTTPException(422, str(error)) from None


async def read_body(receive: Receive) -> bytes:
    """Return a request's body, or refuse it as soon as it has grown too large."""
    content = bytearray()
    while (message := await receive())["type"] == "http.request":
        content += message.get("body", b"")
        check_body_size(len(content))
        if not message.get("more_body"):
            return bytes(content)
    raise Refusal(499, "The client has left.")


def parse(body: bytes) -> Any:
    """Return what a body holds."""
    try:
        return from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"The body is not JSON: {error}.") from None


def check_body_size(size: int) -> None:
    """Refuse a body that is announced as too large, or has grown so."""
    advice = "Tell fewer episodes at a time, or put a large class in a model file."
    limits.check(size, limits.BODY_BYTES, "The request's size in bytes", advice)


def respond(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Return JSON. Arrays become lists, and numbers that are not finite become null."""
    body = to_json(content, inf_nan_mode="null", fallback=_plain)
    return Response(body, status, headers, "application/json")


def refuse(refusal: Refusal) -> Response:
    """Return a `Problem`."""
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}}
    # A message may quote a value of any size.
    return respond({"detail": refusal.detail[:2000]}, refusal.status, headers.get(refusal.status))


async def explain(_: Any, error: Exception) -> Response:
    """Answer one of the `EXPLAINED` errors."""
    if isinstance(error, RequestValidationError):
        faults = [f"{'.'.join(map(str, x['loc']))}: {x['msg']}" for x in error.errors()[:5]]
        return refuse(Refusal(422, "; ".join(faults)))
    if isinstance(error, sqlite3.OperationalError):
        return refuse(Refusal(503, f"The database failed: {error}. Send the request again."))
    return refuse(error if isinstance(error, Refusal) else Refusal(422, str(error)))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
