"""Run a notebook cell as a distributed JAX job.

Names load on first use. That keeps `%load_ext` quick, and lets this file travel to workers that
have only the in-job half of the package.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .protocol.errors import BackendError, JobCancelled, JobFailed, JobNotFound, SubmitError
from .protocol.version import VERSION

if TYPE_CHECKING:
    from .client.api import jobs, submit
    from .client.attaching import attach
    from .client.job import Job
    from .client.session import Session, session
    from .client.sweeps import Sweep, sweep
    from .notebook.comparison import compare
    from .notebook.launch_form import launcher
    from .protocol.records import Status
    from .training.batching import batches
    from .training.checkpoints import load_checkpoint, restore, save
    from .training.meshes import mesh
    from .training.models.gathering import gather
    from .training.models.loading import load_weights
    from .training.models.saving import save_weights
    from .training.models.splitting import shard_model
    from .training.reporting import report
    from .training.sharding import shard

__version__ = VERSION

__all__ = [
    "BackendError",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobNotFound",
    "Session",
    "Status",
    "SubmitError",
    "Sweep",
    "attach",
    "batches",
    "compare",
    "gather",
    "jobs",
    "launcher",
    "load_checkpoint",
    "load_weights",
    "mesh",
    "report",
    "restore",
    "save",
    "save_weights",
    "session",
    "shard",
    "shard_model",
    "submit",
    "sweep",
]

_HOMES = {
    "Job": "client.job",
    "Session": "client.session",
    "Status": "protocol.records",
    "Sweep": "client.sweeps",
    "attach": "client.attaching",
    "batches": "training.batching",
    "compare": "notebook.comparison",
    "gather": "training.models.gathering",
    "jobs": "client.api",
    "launcher": "notebook.launch_form",
    "load_checkpoint": "training.checkpoints",
    "load_weights": "training.models.loading",
    "mesh": "training.meshes",
    "report": "training.reporting",
    "restore": "training.checkpoints",
    "save": "training.checkpoints",
    "save_weights": "training.models.saving",
    "session": "client.session",
    "shard": "training.sharding",
    "shard_model": "training.models.splitting",
    "submit": "client.api",
    "sweep": "client.sweeps",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = f"{__name__}.{_HOMES[name]}"
    try:
        value = getattr(import_module(home), name)
    except ModuleNotFoundError as error:
        if not f"{home}.".startswith(f"{error.name}."):
            raise
        value = _left_behind(name)
    globals()[name] = value
    return value


def _left_behind(name: str) -> type:
    """Stands for a name that workers lack, so that a module may still import it or annotate with it."""

    def refuse(*_: Any, **__: Any) -> None:
        raise RuntimeError(f"jt.{name} does not work inside a job. Call it in the notebook.")

    return type(name, (), {"__new__": refuse})


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(shell: Any) -> None:
    """Register `%%jaxtrain` and `%jaxtrain`."""
    from .notebook import completion, warming
    from .notebook.magics import JaxtrainMagics
    from .shipping import library_settings

    library_settings.watch_seeds()
    shell.register_magics(JaxtrainMagics)
    completion.register(shell)
    _register_display(shell)
    warming.begin()


def _register_display(shell: Any) -> None:
    """Have a job show as its dashboard. Nothing is imported until one is shown."""

    def show(job: Any) -> None:
        from .notebook import showing

        showing.show(job)

    def show_sweep(sweep: Any) -> None:
        from .notebook import showing

        if not showing.show_sweep(sweep):
            print(repr(sweep))

    formatter = shell.display_formatter.ipython_display_formatter
    formatter.for_type_by_name(f"{__name__}.client.job", "Job", show)
    formatter.for_type_by_name(f"{__name__}.client.sweeps.handle", "Sweep", show_sweep)


if "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
    _register_display(sys.modules["IPython"].get_ipython())
