"""`jt.launcher`: a form that runs a function as a job."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets
from ipywidgets import Layout

from ..client import api
from ..client.job import Job
from ..options import config
from ..options.definitions import BACKENDS, DEFINITIONS, Options, checked
from ..protocol.errors import JaxtrainError, SubmitError
from ..views import markup
from . import dashboard, panels, showing
from .fields import fields_of
from .front_end import FrontEndKind
from .launch_copy import SavedCopy
from .launch_line import launch_text, secret_variables
from .panel import WIDGET_VIEW, Panel, widget_view

_RESOURCES = ("nodes", "backend", "gpu", "cpu", "memory")
_DOUBLE_CLICK = 1.0
_AS_TEXT = "<jaxtrain launcher>"
_STYLE = """<style>
.jt-launcher { border-radius: 10px }
.jt-launcher input, .jt-launcher select, .jt-launcher button { border-radius: 6px !important }
.jt-launcher .jt-refused input { border-color: #e5484d !important; outline-color: #e5484d }
</style>"""


def launcher(fn: Callable[..., Any], **options: Any) -> "Launcher":
    """A form for `fn`'s arguments and the job's resources, with a Run button.

    Args:
        **options: Those of `jt.submit`. They fill in the form, and apply to every job that it starts.
    """
    return Launcher(fn, checked(options))


class Launcher(ipywidgets.VBox):
    """The form.

    Attributes:
        jobs: The jobs that it has started, oldest first.
        arguments: The widget for each of the function's parameters.
        resources: The widgets for nodes, backend, gpu, cpu and memory.
    """

    def __init__(self, fn: Callable[..., Any], options: dict[str, Any]) -> None:
        if refused := sorted({"out", "entry", "dry_run", "arg"} & set(options)):
            raise SubmitError(f"jt.launcher has no use for {refused[0]}. Leave it out.")
        self._fn = fn
        self._options = options
        self._fields = fields_of(fn, config.resolve(options).arg)
        # The dashboards under the form, each with its box, by job id.
        self._shown: dict[str, tuple[Panel, Any]] = {}
        self._cell: tuple[str, str] | None = None
        self._ready_at = 0.0
        self._front_end = panels.current().front_end.kind if showing.in_notebook() else None
        self.jobs: list[Job] = []
        self.arguments = {field.parameter.name: field.widget for field in self._fields}
        self.resources = _resource_widgets(config.resolve(options))
        self.run_button = ipywidgets.Button(description="Run", icon="play", button_style="primary")
        self._line, self._error = ipywidgets.HTML(), ipywidgets.HTML()
        self._below = ipywidgets.VBox()
        name = markup.text(getattr(fn, "__name__", type(fn).__name__))
        self._title = f'<b style="font-size:15px">Launch {name}</b>'
        self._copy = SavedCopy(self._title)
        form = ipywidgets.VBox(
            [
                ipywidgets.HTML(_STYLE + self._copy.hiding_style + self._title),
                *_group("Arguments", self.arguments, [field.box for field in self._fields]),
                *_group("Resources", self.resources, list(self.resources.values())),
                self._line,
                self._error,
                self.run_button,
            ],
            layout=Layout(border=markup.RULE, padding="10px 14px", margin="4px 20px 8px 0"),
        )
        form.add_class("jt-launcher")
        super().__init__([form, self._below])
        for widget in [*self.arguments.values(), *self.resources.values()]:
            widget.observe(self._describe, "value")
        self.run_button.on_click(self._run)
        self._describe()

    @property
    def job(self) -> Job | None:
        """The job that was started last."""
        return self.jobs[-1] if self.jobs else None

    @property
    def line(self) -> str:
        """The `%%jaxtrain` line that starts the same job, above a cell that ends in the function's `def`.

        Where no line can give the arguments, as with an Enum, it is a call of `jt.submit`.
        """
        return launch_text(self._fn, *self._call(), self._chosen())

    def _call(self) -> tuple[list[Any], dict[str, Any]]:
        positional = [f for f in self._fields if f.parameter.kind is f.parameter.POSITIONAL_ONLY]
        named = {f.parameter.name: f.read() for f in self._fields if f.changed and f not in positional}
        return [field.read() for field in positional], named

    def _chosen(self) -> dict[str, Any]:
        shown = {name: widget.value for name, widget in self.resources.items() if self._applies(name)}
        # Zero GPUs is no choice of devices, unless it takes back one that the settings made.
        if not shown["gpu"] and not config.resolve(self._options).gpu:
            del shown["gpu"]
        others = {name: value for name, value in self._options.items() if name not in _RESOURCES}
        return {**others, **checked(shown)}

    def _applies(self, name: str) -> bool:
        return self.resources["backend"].value in DEFINITIONS[name].backends

    def _describe(self, change: Any = None) -> None:
        for name, widget in self.resources.items():
            widget.layout.display = None if self._applies(name) else "none"
        for field in self._fields:
            field.show_problem()
        try:
            hidden = ", ".join(secret_variables(self._options))
            note = (
                hidden and f"Secrets are not shown. To run this text, first put them in variables: {hidden}."
            )
            self._line.value = markup.code(markup.text(self.line, 4000)) + markup.faint(
                markup.text(note, 600)
            )
        except JaxtrainError as error:
            self._line.value = markup.code(markup.faint(markup.text(error, 4000)))
        self._error.value, self._ready_at = "", 0.0
        self._copy.set_line(self._line.value)

    def _run(self, button: Any) -> None:
        # The second click of a double-click waits in the kernel's queue while the first is served.
        if time.monotonic() < self._ready_at:
            return
        self.run_button.disabled, self._error.value = True, ""
        try:
            job = api.submit(self._fn, *self._call(), **self._chosen())
            self.jobs.append(job)
            if self._front_end:
                self._show(job)
            self._ready_at = time.monotonic() + _DOUBLE_CLICK
        except JaxtrainError as error:
            self._error.value = markup.callout(f"<b>Not started.</b> {markup.text(error, 4000)}", markup.RED)
        finally:
            self.run_button.disabled = False

    def _show(self, job: Job) -> None:
        """Put its dashboard above those of the jobs that still run. The finished ones make way."""
        for job_id, (panel, _) in list(self._shown.items()):
            if panel.presenter.over:
                panel.close()
                self._copy.drop_job(job_id)
                del self._shown[job_id]
        if self._cell:
            dashboard.note_origin(job, *self._cell)
        box = ipywidgets.VBox()
        panel = dashboard.show(job, box, partial(self._copy.set_job, job.id, self._line.value))
        self._shown[job.id] = panel, box
        self._below.children = [each for _, each in reversed(self._shown.values())]

    def _ipython_display_(self) -> None:
        """The form, and then its saved copy. Where nobody can fill in a form, only the copy is shown."""
        if not self._front_end:
            print(_AS_TEXT)
            return
        front_end = panels.current().front_end
        if front_end.cell_id:
            self._cell = front_end.cell_id, front_end.run
        if has_form := self._front_end is not FrontEndKind.HEADLESS:
            front_end.shell.display_pub.publish({WIDGET_VIEW: widget_view(self), "text/plain": _AS_TEXT})
        self._copy.show(front_end.shell.display_pub, follows_form=has_form)


def _resource_widgets(options: Options) -> dict[str, Any]:
    return {
        "nodes": ipywidgets.BoundedIntText(options.nodes, min=1, max=100_000),
        "backend": ipywidgets.Dropdown(options=BACKENDS, value=options.backend),
        "gpu": ipywidgets.BoundedIntText(options.gpu, min=0, max=1024),
        "cpu": ipywidgets.Text(options.cpu or "", placeholder="cores, such as 2"),
        "memory": ipywidgets.Text(options.memory or "", placeholder="such as 16Gi"),
    }


def _group(title: str, widgets: dict[str, Any], boxes: list[Any]) -> list[Any]:
    for name, widget in widgets.items():
        widget.description = name
        # The names of the tooltip in ipywidgets 8 and 7.
        setattr(widget, "tooltip" if widget.has_trait("tooltip") else "description_tooltip", name)
        widget.layout = Layout(width="250px", max_width="100%")
        widget.style.description_width = "105px"
        if isinstance(widget, ipywidgets.Checkbox):
            widget.indent = True
    box = ipywidgets.Box(boxes, layout=Layout(flex_flow="row wrap"))
    return [ipywidgets.HTML(markup.faint(title)), box] if widgets else []
