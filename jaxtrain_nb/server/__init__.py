"""The Jupyter server extension. It serves `views.routes`, so a job can be watched with no kernel."""

import os
from typing import TYPE_CHECKING

from ..options.config import home

if TYPE_CHECKING:
    from jupyter_server.serverapp import ServerApp

# Kernels inherit this, and so know whether the server can see their jobs.
HOME_VARIABLE = "JAXTRAIN_SERVER_HOME"


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: "ServerApp") -> None:
    from . import activity
    from .handlers import handlers

    server.web_app.add_handlers(".*$", handlers(server.web_app.settings["base_url"]))
    server.io_loop.add_callback(activity.keep_reporting, server.web_app.settings)
    os.environ[HOME_VARIABLE] = str(home())
