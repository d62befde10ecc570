"""The routes. They are coroutines that never yield in mid-work, so no study needs a lock."""

import inspect
import itertools
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from fastapi.security import HTTPBearer
from pydantic import WithJsonSchema
from pydantic_core import from_json
from starlette.types import ASGIApp

from mops_ppl.service import analyses, limits, schemas
from mops_ppl.service.analyst import Analyst
from mops_ppl.service.guard import Guard
from mops_ppl.service.messages import EXPLAINED, StrictRoute, explain, respond
from mops_ppl.service.replica import Model
from mops_ppl.service.shortcut import Endpoint, Shortcut
from mops_ppl.service.store import Store
from mops_ppl.service.studies import Studies
from mops_ppl.storage import builtin_classes

NETCDF = "application/x-netcdf"
# The report shows labels that clients chose, on the service's own origin.
_PAGE_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"
)
_REFUSED: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": schemas.Problem, "description": "Refused. Nothing has changed."},
    503: {"model": schemas.Problem, "description": "The disk or the analysis failed. Retry."},
}

Name = Annotated[str, WithJsonSchema({"type": "string", "examples": ["river"]})]


def create_app(store: Store, models: dict[str, Model], token: str | None) -> ASGIApp:
    """Return the application. It must run on the thread that opened the store."""
    studies, analyst = Studies(store, models), Analyst(store.path, models)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        analyst.stop()
        # This folds the write-ahead log into the file. After SIGTERM, no later code would run.
        store.close()

    app = FastAPI(
        title="MOPS",
        version=version("mops_ppl"),
        description="Create a study, `ask` for a policy, play an episode, and `tell` it.",
        responses=_REFUSED,
        # This puts the token into the documentation. The guard is what checks it.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],
        generate_unique_id_function=lambda route: route.name,
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
    )
    app.router.route_class = StrictRoute
    for kind in EXPLAINED:
        app.add_exception_handler(kind, explain)
    busiest = _add_rounds(app, studies)
    _add_studies(app, studies)
    _add_analyses(app, studies, analyst)
    return Guard(Shortcut(app, busiest), token)


def _add_rounds(app: FastAPI, studies: Studies) -> list[Endpoint]:
    @app.post("/studies/{name}/ask", response_model=schemas.PolicyInfo, tags=["rounds"])
    async def ask(name: Name, body: schemas.Ask) -> Response:
        """Draw a model, and return the policy for one episode."""
        return respond(studies[name].ask(body))

    @app.post("/studies/{name}/tell", response_model=schemas.Receipt, tags=["rounds"])
    async def tell(name: Name, body: schemas.Tell) -> Response:
        """Learn from whole episodes: all rows or none.

        They are on disk before the answer is sent. If no answer comes, send the same request again,
        and it counts once. The same `id` with other transitions is refused with 409.
        """
        return respond(studies.tell(name, body))

    @app.post("/studies/{name}/policies/{policy}", response_model=schemas.Action, tags=["rounds"])
    async def act(name: Name, policy: str, body: schemas.Step) -> Response:
        """Return one action of a policy. This serves continuous states, which have no table."""
        return respond({"action": studies[name].policy(policy)(body.step, body.state)})

    return [ask, tell]


def _add_studies(app: FastAPI, studies: Studies) -> None:
    @app.get("/catalogue", response_model=schemas.Catalogue, tags=["studies"])
    async def catalogue() -> Response:
        """List the built-in classes, and the model files that the server was started with."""
        kinds = builtin_classes().items()
        classes = {name: list(inspect.signature(kind).parameters) for name, kind in kinds}
        return respond({"classes": classes, "models": list(studies.models)})

    @app.get("/studies", response_model=list[str], tags=["studies"])
    async def list_studies() -> Response:
        """List the studies' names."""
        return respond(studies.store.names())

    @app.post(
        "/studies",
        status_code=201,
        response_model=schemas.StudyInfo,
        responses={200: {"model": schemas.StudyInfo, "description": "The same study exists."}},
        tags=["studies"],
    )
    async def create_study(body: schemas.NewStudy) -> Response:
        """Create a study. Every client of it may send this same request."""
        status = 201 if studies.create(body) else 200
        return respond(studies[body.name].describe(), status)

    @app.get("/studies/{name}", response_model=schemas.StudyInfo, tags=["studies"])
    async def get_study(name: Name) -> Response:
        """Describe a study."""
        return respond(studies[name].describe())

    @app.delete("/studies/{name}", status_code=204, tags=["studies"])
    async def delete_study(name: Name) -> None:
        """Delete a study and all its episodes, for good."""
        studies.delete(name)

    @app.get("/studies/{name}/episodes", response_model=list[schemas.Batch], tags=["studies"])
    async def list_episodes(
        name: Name, start: Annotated[int, Query(ge=0, le=10**15)] = 0
    ) -> Response:
        """List a page of what was told, in order, from batch `start`. An empty one is the end."""
        page, size = [], 0
        batches = studies.store.batches(studies.record(name).id, start)
        for batch, transitions in itertools.islice(batches, limits.PAGE):
            page.append({"id": batch, "transitions": from_json(transitions)})
            if (size := size + len(transitions)) > limits.BODY_BYTES:
                break
        return respond(page)


def _add_analyses(app: FastAPI, studies: Studies, analyst: Analyst) -> None:
    async def analyse(job: Callable[..., Any], name: str, request: Request, **options: Any) -> Any:
        return await analyst.run(job, studies[name].record, options, _disconnection(request))

    @app.get("/studies/{name}/posterior", response_model=schemas.Summary, tags=["posterior"])
    async def posterior(
        name: Name, request: Request, options: Annotated[schemas.Summarising, Query()]
    ) -> Response:
        """Summarise the posterior. Asking and telling go on meanwhile."""
        return respond(await analyse(analyses.summary, name, request, **dict(options)))

    @app.get(
        "/studies/{name}/posterior.nc",
        response_class=Response,
        responses={200: {"content": {NETCDF: {}}}},
        tags=["posterior"],
    )
    async def draws(
        name: Name, request: Request, options: Annotated[schemas.Sampling, Query()]
    ) -> Response:
        """Return the draws as netCDF, for ArviZ."""
        with tempfile.TemporaryDirectory(prefix="mops-") as folder:
            path = Path(folder, "posterior.nc")
            await analyse(analyses.draws, name, request, path=path, **dict(options))
            headers = {"Content-Length": str(path.stat().st_size)}
            # An open file outlives its name, so nothing is left behind however the request ends.
            return StreamingResponse(_chunks(path.open("rb")), 200, headers, NETCDF)

    @app.get(
        "/studies/{name}/report",
        response_class=Response,
        responses={200: {"content": {"text/html": {}}}},
        tags=["posterior"],
    )
    async def report(
        name: Name, request: Request, options: Annotated[schemas.Reporting, Query()]
    ) -> Response:
        """Return the report, as one HTML page."""
        page = await analyse(analyses.page, name, request, **dict(options))
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})


async def _disconnection(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(2**20):
            yield chunk
