"""`jt.launcher`: a form that runs a function as a job."""

from collections.abc import Callable
from typing import Any

import ipywidgets
from ipywidgets import Layout

from ..client import api
from ..client.job import Job
from ..options import config, option_line
from ..options.definitions import BACKENDS, DEFINITIONS, Options, checked, flag_of
from ..protocol.errors import JaxtrainError, SubmitError
from ..views import markup
from . import page_connection, showing
from .dashboard import JobPanel
from .fields import fields_of
from .front_end import FrontEndKind

_RESOURCES = ("nodes", "backend", "gpu", "cpu", "memory")
_STYLE = """<style>
.jt-launcher { border-radius: 10px }
.jt-launcher input, .jt-launcher select, .jt-launcher button { border-radius: 6px !important }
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
        self._fn, self._options, self._fields = fn, options, fields_of(fn)
        self._panel: JobPanel | None = None
        self._front_end = page_connection.current().front_end.kind if showing.in_notebook() else None
        self.jobs: list[Job] = []
        self.arguments = {field.parameter.name: field.widget for field in self._fields}
        self.resources = _resource_widgets(config.resolve(options))
        self.run_button = ipywidgets.Button(description="Run", icon="play", button_style="primary")
        self._line, self._error = ipywidgets.HTML(), ipywidgets.HTML()
        self._below = ipywidgets.VBox()
        name = markup.text(getattr(fn, "__name__", type(fn).__name__))
        self._title = f'<b style="font-size:15px">Launch {name}</b>'
        form = ipywidgets.VBox(
            [
                ipywidgets.HTML(_STYLE + self._title),
                *_group("Arguments", self.arguments),
                *_group("Resources", self.resources),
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
        """The `%%jaxtrain` line that does the same, above a cell that ends in the function's `def`."""
        options = self._chosen()
        arguments = {field.parameter.name: field.read() for field in self._fields if field.changed}
        # A line leaves defaults out, but here one may be overriding a setting.
        settings, defaults = (
            config.resolve({"profile": options["profile"]} if "profile" in options else {}),
            Options(),
        )
        overrides = [
            f"{flag_of(name)} {options[name]}"
            for name in _RESOURCES
            if name in options and options[name] == getattr(defaults, name) != getattr(settings, name)
        ]
        words = " ".join(filter(None, [*overrides, option_line.render({**options, "arg": arguments})]))
        for special in "${}":
            words = words.replace(special, special * 2)
        return f"%%jaxtrain {words}".rstrip()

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
        try:
            self._line.value = markup.code(markup.text(self.line, 4000))
        except JaxtrainError as error:
            self._line.value = markup.code(markup.faint(markup.text(error, 4000)))
        self._error.value = ""

    def _run(self, button: Any) -> None:
        self.run_button.disabled, self._error.value = True, ""
        try:
            positional = [f for f in self._fields if f.parameter.kind is f.parameter.POSITIONAL_ONLY]
            named = {f.parameter.name: f.read() for f in self._fields if f.changed and f not in positional}
            job = api.submit(self._fn, [field.read() for field in positional], named, **self._chosen())
        except JaxtrainError as error:
            self._error.value = markup.callout(f"<b>Not started.</b> {markup.text(error, 4000)}", markup.RED)
            return
        finally:
            self.run_button.disabled = False
        self.jobs.append(job)
        if self._front_end:
            if self._panel:
                self._panel.close()
            self._panel = JobPanel(job)
            self._panel.put_in(self._below, self._front_end)
            self._panel.start()

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        """Where nobody can fill in a form, only its line is shown."""
        note = markup.block(markup.faint("Run this cell in JupyterLab to get the form."))
        static = {
            "text/html": markup.card(self._title, self._line.value, note),
            "text/plain": "<jaxtrain launcher>",
        }
        if self._front_end is FrontEndKind.HEADLESS:
            return static
        return {**super()._repr_mimebundle_(**kwargs), **static}


def _resource_widgets(options: Options) -> dict[str, Any]:
    return {
        "nodes": ipywidgets.BoundedIntText(options.nodes, min=1, max=100_000),
        "backend": ipywidgets.Dropdown(options=BACKENDS, value=options.backend),
        "gpu": ipywidgets.BoundedIntText(options.gpu, min=0, max=1024),
        "cpu": ipywidgets.Text(options.cpu or "", placeholder="cores, such as 2"),
        "memory": ipywidgets.Text(options.memory or "", placeholder="such as 16Gi"),
    }


def _group(title: str, widgets: dict[str, Any]) -> list[Any]:
    for name, widget in widgets.items():
        widget.description = name
        widget.layout = Layout(width="250px", max_width="100%")
        widget.style.description_width = "105px"
        if isinstance(widget, ipywidgets.Checkbox):
            widget.indent = True
    box = ipywidgets.Box(list(widgets.values()), layout=Layout(flex_flow="row wrap"))
    return [ipywidgets.HTML(markup.faint(title)), box] if widgets else []
