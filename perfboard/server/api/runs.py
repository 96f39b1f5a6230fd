"""Defines the routes that upload, list and download runs."""

import threading
from collections.abc import Collection

from pydantic import Field

from perfboard.analysis.views.runs import summarize_runs
from perfboard.results.json import to_jsonable
from perfboard.results.protocol import MAX_COMMITS
from perfboard.results.run import Run
from perfboard.results.runfile import MAX_BYTES, from_document, to_document
from perfboard.server.api import schemas
from perfboard.server.api.routes import Document, PagedQuery, ProjectQuery, Route, StrictModel, readable_project
from perfboard.server.errors import LOG, RequestError
from perfboard.server.projects import ServedProjects
from perfboard.server.request_body import read_json
from perfboard.store import StoreError
from perfboard.store.errors import IdTakenError

SHA1_LENGTH = 40

_PARSING_LOCK = threading.Lock()  # one upload is parsed at a time, since each takes many times its size in memory


class RunsQuery(PagedQuery):
    """Holds the parameters of GET /runs."""

    commit: str | None = Field(None, description="The start of a hash.")
    branch: str | None = None
    variant: str | None = None


class RunQuery(ProjectQuery):
    """Holds the parameters of GET /runs/{id}."""

    id: str


class BaselineQuery(ProjectQuery):
    """Holds the parameters of GET /baseline."""

    commit: str = Field(
        pattern=rf"^[0-9a-f]{{4,64}}(,[0-9a-f]{{4,64}}){{0,{MAX_COMMITS - 1}}}$",
        description="A hash or its start. Or several with commas between, to be tried in place of its ancestors.",
    )
    variant: str = ""


def upload_run(projects: ServedProjects, query: StrictModel) -> tuple[Document, int]:
    """Stores an uploaded run. It checks the sender before it parses the body, and again once it knows the project."""
    visitor = projects.access.visitor()
    visitor.require_upload(None)
    with _PARSING_LOCK:
        run = from_document(read_json(MAX_BYTES), "the body")
    visitor.require_upload(run.project)
    projects.store.require_current()
    try:
        is_new = projects.store.add(run)
    except IdTakenError as error:
        raise RequestError(409, "id-taken", str(error)) from None
    answer = {"run": run.id, "project": run.project, "stored": is_new, **_update_alerts(projects, run)}
    return answer, 201 if is_new else 200


def _update_alerts(projects: ServedProjects, run: Run) -> Document:
    """Analyses the run's project, and returns the answer's `open_alerts` and `warning`.

    The run is stored by now, so a failure here is only a warning, and the next request analyses again.
    """
    try:
        snapshot = projects.current(run.project)
        if not (problem := snapshot.problem):
            return {"open_alerts": sum(not alert.state.is_closed for alert in snapshot.alerts), "warning": None}
    except StoreError as error:
        problem = str(error)
    except Exception:
        LOG.exception("the alerts were not updated")
        problem = "the server's log has the traceback"
    return {"open_alerts": None, "warning": f"the alerts were not updated: {problem}"}


def list_runs(projects: ServedProjects, query: RunsQuery) -> Document:
    """Returns one page of the runs that match the query, newest first, with counts in place of their results."""
    project = projects.current(readable_project(projects, query)).project
    runs = project.runs
    if query.commit is not None:
        runs = runs[runs["commit"].isin([sha for sha in project.commits if sha.startswith(query.commit.lower())])]
    for column, wanted in ("branch", query.branch), ("variant", query.variant):
        if wanted is not None:
            runs = runs[runs[column] == wanted]
    machines = project.store.machines()
    listed = [
        {name: to_jsonable(getattr(run, name)) for name in ("id", "started", "commit", "branch", "dirty", "variant")}
        | {"machine": machines[run.machine], "problem": run.problem, "results": to_jsonable(dict(run.tally))}
        for run in summarize_runs(project, runs[::-1].iloc[query.offset : query.offset + query.limit])
    ]
    return {"project": project.name, "total": len(runs), "runs": listed}


def get_run(projects: ServedProjects, query: RunQuery) -> Document:
    name = readable_project(projects, query)
    if query.id not in projects.store.all_runs(name)["run"].tolist():
        raise RequestError(404, "not-found", f"project {name} has no run {query.id}")
    return to_document(projects.store.run(query.id))


def get_baseline(projects: ServedProjects, query: BaselineQuery) -> Document:
    """Returns the runs of the nearest measured commit, among one commit's ancestors or in a given list."""
    project = projects.current(readable_project(projects, query)).project
    line = [_full_hash(project.commits, start) for start in query.commit.split(",")]
    if len(line) == 1:
        line = [commit.sha for commit in project.ancestry(line[0])]
    runs = project.clean_runs[project.clean_runs["variant"] == query.variant]
    known = set(runs["commit"].tolist())
    measured = [sha for sha in line if sha in known][:MAX_COMMITS]
    nearest = measured[0] if measured else None
    return {
        "project": project.name,
        "commit": nearest,
        "distance": line.index(nearest) if nearest else None,
        "measured": measured,
        "runs": [to_document(project.store.run(uid)) for uid in runs.loc[runs["commit"] == nearest, "run"]],
    }


def _full_hash(commits: Collection[str], start: str) -> str:
    """Completes the start of a hash, and returns it as it is if no stored commit starts so."""
    if start in commits or len(start) >= SHA1_LENGTH:
        return start
    found = [sha for sha in commits if sha.startswith(start)]
    if len(found) > 1:
        raise RequestError(400, "bad-request", f"{start} starts {len(found)} commits; give more of the hash")
    return found[0] if found else start


ROUTES = (
    Route(
        "POST",
        "/runs",
        upload_run,
        schemas.UploadedSchema,
        upload=schemas.RunFileSchema,
        summary="Stores a run file, gzipped or not, in the project that it names, and updates the alerts.",
        description=(
            "The answer comes once the run is durable: 201, or 200 if it was there already. "
            "Another run with its id gives 409."
        ),
    ),
    Route(
        "GET",
        "/runs",
        list_runs,
        schemas.RunsSchema,
        RunsQuery,
        summary="The runs of a project, newest first, without their results.",
    ),
    Route("GET", "/runs/{id}", get_run, schemas.RunFileSchema, RunQuery, summary="One run, as a run file."),
    Route(
        "GET",
        "/baseline",
        get_baseline,
        schemas.BaselineSchema,
        BaselineQuery,
        summary=(
            "The runs of a commit, else of its nearest first parent that has some: every shard "
            "and machine, oldest first."
        ),
        description="Runs with local edits and commits that did not build are left out.",
    ),
)
