"""HTTP for `views.routes`. All the work is done in threads, away from the server's loop."""

import json
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from anyio import to_thread
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.utils import url_path_join
from tornado import web

from ..protocol.errors import JaxtrainError, JobNotFound

if TYPE_CHECKING:
    from ..views.routes import Routes

T = TypeVar("T")


class _Shared:
    """The routes, made at the first request so that the server starts no later for them."""

    def __init__(self) -> None:
        self._routes: Routes | None = None
        self._lock = threading.Lock()

    def routes(self) -> "Routes":
        from ..views.routes import Routes

        with self._lock:
            self._routes = self._routes or Routes()
            return self._routes


class _Refused(Exception):
    """A request that is answered with an error status.

    Not an HTTPError, which the server would log. A notebook from elsewhere names many unknown jobs.
    """

    def __init__(self, status: int, error: Exception) -> None:
        super().__init__(str(error))
        self.status = status


class _Handler(APIHandler):
    auth_resource = "jaxtrain"

    def initialize(self, shared: _Shared) -> None:
        self._shared = shared

    @property
    def query(self) -> dict[str, str]:
        return {name: self.get_query_argument(name, strip=False) for name in self.request.query_arguments}

    async def aside(self, work: Callable[["Routes"], T]) -> T:
        return await to_thread.run_sync(self._work, work, abandon_on_cancel=True)

    def _work(self, work: Callable[["Routes"], T]) -> T:
        from ..views.routes import BadRequest

        try:
            return work(self._shared.routes())
        except BadRequest as error:
            raise _Refused(400, error) from None
        except (JaxtrainError, OSError) as error:
            raise _Refused(404 if isinstance(error, JobNotFound) else 502, error) from None

    def refuse(self, refusal: _Refused) -> None:
        self.set_status(refusal.status)
        self.finish(json.dumps({"message": str(refusal)}))


class ViewHandler(_Handler):
    @web.authenticated
    @authorized
    async def get(self, path: str) -> None:
        # A page that is left open polls for ever, and must not keep an idle server from being culled.
        self._track_activity = False
        await self._answer("GET", path)

    @web.authenticated
    @authorized
    async def post(self, path: str) -> None:
        await self._answer("POST", path)

    @web.authenticated
    @authorized
    async def delete(self, path: str) -> None:
        await self._answer("DELETE", path)

    async def _answer(self, method: str, path: str) -> None:
        query, root = self.query, self.settings["server_root_dir"]

        def work(routes: "Routes") -> str:
            answer = routes.answer(method, path, query)
            if "notebook" in answer:
                answer["notebook"] = _served_as(answer["notebook"], root)
            return json.dumps(answer)

        try:
            self.finish(await self.aside(work))
        except _Refused as refusal:
            self.refuse(refusal)


class LogHandler(_Handler):
    @web.authenticated
    @authorized
    async def get(self, job_id: str) -> None:
        query = self.query
        try:
            pieces = await self.aside(lambda routes: routes.log_text(job_id, query))
            self.set_header("Content-Type", "text/plain; charset=utf-8")
            self.set_attachment_header(f"{job_id}.log")
            while piece := await self.aside(lambda _: next(pieces, b"")):
                self.write(piece)
                await self.flush()
        except _Refused as refusal:
            self.refuse(refusal)
        else:
            self.finish(set_content_type="text/plain; charset=utf-8")


def _served_as(notebook: str, root: str) -> str:
    """The path that the page knows a notebook by. Empty if this server does not serve it."""
    path, folder = Path(notebook), Path(root).expanduser()
    return path.relative_to(folder).as_posix() if path.is_relative_to(folder) and path.is_file() else ""


def handlers(base_url: str) -> list[Any]:
    shared = {"shared": _Shared()}
    return [
        (url_path_join(base_url, r"jaxtrain/jobs/([\w-]+)/log\.txt"), LogHandler, shared),
        (url_path_join(base_url, r"jaxtrain/(.*)"), ViewHandler, shared),
    ]
