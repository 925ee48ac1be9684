"""`%%jaxtrain` and `%jaxtrain`. They parse, and then call the Python API."""

import re
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand
from IPython.utils.text import DollarFormatter

from ..options import config, option_line, words
from ..protocol.errors import JaxtrainError, SubmitError
from . import warming

if TYPE_CHECKING:
    from ..client.job import Job
    from ..options.definitions import Options
    from .on_ranks import Redirect

_HELP = f"""Run a cell as a distributed JAX job, or manage jobs.

::

  %%jaxtrain --nodes 2 --out job
  def train(epochs=5):
      ...
      jt.report(step=step, loss=loss)
      return weights

The cell runs on every node, once JAX is connected, with whatever it uses from the notebook. If it
ends in a def, that function is called; otherwise its last expression is the result. Get the result
with `job.result()`, and what the cell assigned or changed with `job.pull()` or --pull.
Interrupting the cell cancels the job. With `--session NAME` the ranks stay, with their variables.

The option line expands $name and {{expression}}. Options come from that line, then
`%jaxtrain config`, then JAXTRAIN_<OPTION> variables, then a profile in jaxtrain.toml.

{option_line.describe_options()}

As a line magic::

  %jaxtrain on [OPTIONS]         run every Python cell in a session, until `%jaxtrain off`
  %jaxtrain debug [--rank N]     open the frame where a session's last cell failed
  %jaxtrain jobs                 list jobs
  %jaxtrain attach NAME          watch a job, and bind its handle to --out
  %jaxtrain logs NAME            print its log (--rank N, --follow)
  %jaxtrain source NAME [OTHER]  print its code, or how another job's differs
  %jaxtrain profile NAME         say where its time goes
  %jaxtrain export NAME TO       write its metrics to a tracker
  %jaxtrain resume NAME          start a sweep's waiting trials
  %jaxtrain run FILE [-- ARGS]   run a script as a job
  %jaxtrain rerun NAME [OPTIONS] run it again, with the code and values that it had
  %jaxtrain cancel NAME          stop it
  %jaxtrain delete NAME          remove it (or --older-than 30d)
  %jaxtrain config [OPTIONS]     show or set this notebook's defaults (--reset clears them)
  %jaxtrain runtimes             list Kubeflow's runtimes (--packages NAME)
  %jaxtrain doctor               check the set-up
  %jaxtrain examples DIR         copy the gallery of notebooks
"""
# The other verbs have help of their own.
_ASKS_FOR_HELP = re.compile(r"(%%jaxtrain( .*)?|%jaxtrain( +(on|off|debug))?) +(--help|-h)\s*")


def _with_body_for_help(lines: list[str]) -> list[str]:
    """IPython refuses a cell magic that has no body."""
    return (
        [*lines, "\n"]
        if len(lines) == 1 and lines[0].startswith("%%") and _ASKS_FOR_HELP.fullmatch(lines[0])
        else lines
    )


@magics_class
class JaxtrainMagics(Magics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._redirect: Redirect | None = None
        self._last_cell: Job | None = None
        shell.input_transformers_cleanup.append(_with_body_for_help)

    @no_var_expand
    @line_cell_magic
    def jaxtrain(self, line: str, cell: str | None = None) -> None:
        if _ASKS_FOR_HELP.fullmatch(f"{'%' if cell is None else '%%'}jaxtrain {line}"):
            print(_HELP.replace("\n::\n", "").replace("::\n", ":\n"))
        elif cell is None:
            self._run_verb(line)
        else:
            line, cell = words.continued(line, cell)
            self._run_cell(option_line.parse(words.split(line, self._expanded)), cell)

    jaxtrain.__doc__ = _HELP

    def run_on_ranks(self, cell: str) -> None:
        """What `%jaxtrain on` makes of a cell. Front ends' own hidden requests stay in the kernel."""
        shell: Any = self.shell
        request = getattr(shell, "parent_header", None) or {}
        if self._redirect and request.get("content", {}).get("store_history", True):
            self._run_cell(self._redirect.given, cell, plain=True)
            return
        with self._redirect.paused() if self._redirect else nullcontext():
            shell.run_cell(cell).raise_error()

    @property
    def _namespace(self) -> dict[str, Any]:
        assert self.shell
        variables: dict[str, Any] = self.shell.user_ns
        return variables

    def _expanded(self, line: str) -> str:
        """IPython's own expansion, which would silently leave the whole line as it is on any error."""
        try:
            return str(DollarFormatter().vformat(line, args=[], kwargs=dict(self._namespace)))
        except Exception as error:
            raise SubmitError(
                f"The option line cannot be expanded: {type(error).__name__}: {error}. "
                "For a literal $ or brace, write it twice."
            ) from None

    def _run_verb(self, line: str) -> None:
        from ..cli import commands
        from . import showing

        typed = list(words.split(line, self._expanded))
        try:
            match typed:
                case ["on", *options]:
                    self._turn_on(option_line.parse(options))
                case ["off"]:
                    self._turn_off()
                case ["debug", *options]:
                    self._debug(options)
                case _:
                    commands.run(typed, showing.NotebookScreen(self._namespace))
        except KeyboardInterrupt:
            raise _Interrupted("Stopped watching. A job that was running carries on.") from None

    def _turn_on(self, given: dict[str, Any]) -> None:
        from . import on_ranks

        redirect = on_ranks.Redirect(self.shell, given)
        if self._redirect:
            self._redirect.remove()
        self._redirect = redirect
        redirect.install()
        name = redirect.given["session"]
        print(f"Cells now run in session {name}, until `%jaxtrain off`.")
        if redirect.is_inherited:
            print(
                f"It has the variables from before the restart. `jt.session({name!r}).restart()` drops them."
            )

    def _turn_off(self) -> None:
        if redirect := self._redirect:
            redirect.remove()
            name, self._redirect = redirect.given["session"], None
            print(f"Cells run in the notebook again. The ranks stay: see `jt.session({name!r})`.")

    def _debug(self, typed: list[Any]) -> None:
        from . import on_ranks

        on_ranks.debug(typed, self._last_cell)

    def _run_cell(self, given: dict[str, Any], cell: str, plain: bool = False) -> None:
        from ..capture import capture_cell
        from ..client import submission
        from ..client.job import Job

        options = config.resolve(given)
        warming.note_job(options.backend)
        if options.session and not (cell := self._for_the_ranks(cell)).strip() and plain:
            return
        capturing = partial(
            capture_cell,
            cell,
            self.shell,
            entry=options.entry,
            arguments=options.arg,
            include=options.include,
            extras=options.datasets,
            plain=plain,
        )
        if options.sweep:
            from . import sweeping

            sweeping.run_cell(capturing, options, given, self._namespace, _Interrupted)
            return
        if options.session:
            from ..client.sessions import cells

            started = cells.submit(capturing, options, given, not options.detach, result=not plain)
        elif options.dry_run:
            started = submission.plan(capturing(), options, given)
        else:
            started = submission.start(capturing(), options, given, attached=not options.detach)
        if isinstance(started, submission.DryRun):
            print(started)
            return
        job = Job(started)
        if options.session:
            self._last_cell = job
        self._follow(job, options, plain)

    def _for_the_ranks(self, cell: str) -> str:
        """A session's cell as Python, once the magics that stay in the kernel have run."""
        from ..capture import ipython_syntax

        shell: Any = self.shell
        python, for_kernel = ipython_syntax.split(cell)
        exec(for_kernel, shell.user_global_ns)
        return python

    def _follow(self, job: "Job", options: "Options", plain: bool) -> None:
        from ..views.ending import Ending
        from . import showing

        ending = Ending(raises=True, pulls=bool(options.pull))
        try:
            self._namespace[options.out] = job
            if options.detach:
                showing.show(job, options.view)
                return
            if plain:
                from . import on_ranks

                watched = on_ranks.watch(job, self.shell, options.view, ending)
            elif "ipython" in job.record.versions:
                from .rich_outputs import RichOutputs

                rich = RichOutputs(job, self.shell, beside_a_view=True)
                watched = showing.watch(job, options.view, ending, rich.update)
            else:
                watched = showing.watch(job, options.view, ending)
            if watched:
                self._pull(job, options)
                job.wait()
        except KeyboardInterrupt:
            raise self._interrupt(job, options) from None
        finally:
            job.feed.pipe.detach()

    def _interrupt(self, job: "Job", options: "Options") -> KeyboardInterrupt:
        """Still an interrupt, so that Run All stops here, but without a traceback of our frames."""
        shown = job.feed.state.warnings
        if not job.status.finished:
            job.cancel()
            self._pull(job, options)
        if not options.session:
            return _Interrupted(f"Job {job.name} was cancelled.")
        state = job.state()
        said = [state.end_reason or f"The cell was stopped. Session {options.session} keeps its variables."]
        return _Interrupted("\n".join(said + [each for each in state.warnings if each not in shown]))

    def _pull(self, job: "Job", options: "Options") -> None:
        if not options.pull:
            return
        from ..client.pulls import pulling
        from ..views import changes

        try:
            names = () if options.pull is True else options.pull
            lines = changes.summary(pulling.pull(job.feed, names, 0))
        except (JaxtrainError, ValueError) as error:
            if job.status == "succeeded":
                raise
            lines = [str(error)]  # The job's own error follows, and matters more.
        finally:
            self._namespace[options.out] = job
        for line in lines:
            print(line)


class _Interrupted(KeyboardInterrupt):
    def _render_traceback_(self) -> list[str]:
        return [f"\x1b[31mKeyboardInterrupt\x1b[0m: {self}"]


_Interrupted.__name__ = KeyboardInterrupt.__name__
