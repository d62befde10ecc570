"""A short way to the busiest routes. FastAPI's own costs more than drawing a model does."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from mops_ppl.service.messages import EXPLAINED, explain, parse, read_body

Endpoint = Callable[[str, Any], Awaitable[Response]]

_PATH = re.compile(r"/studies/([^/]+)/([a-z]+)")


class Shortcut:
    """ASGI middleware that hands ``POST /studies/{name}/X`` straight to the endpoint named X.

    Each endpoint takes `name` and `body`, and stays a route of the app for its documentation.
    """

    def __init__(self, app: ASGIApp, endpoints: list[Endpoint]) -> None:
        self._app, self._endpoints = app, {endpoint.__name__: endpoint for endpoint in endpoints}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("method") == "POST" and _PATH.fullmatch(scope["path"])
        if not path or (endpoint := self._endpoints.get(path[2])) is None:
            return await self._app(scope, receive, send)
        try:
            body = _validate(endpoint.__annotations__["body"], parse(await read_body(receive)))
            response = await endpoint(path[1], body)
        except EXPLAINED as error:
            response = await explain(None, error)
        await response(scope, receive, send)


def _validate(schema: type[BaseModel], content: Any) -> BaseModel:
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        faults = [fault | {"loc": ("body", *fault["loc"])} for fault in error.errors()]
        raise RequestValidationError(faults) from None
