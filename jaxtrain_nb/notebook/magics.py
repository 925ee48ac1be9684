"""`%%jaxtrain` and `%jaxtrain`. They parse, and then call the Python API."""

from functools import partial
from typing import TYPE_CHECKING, Any

from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand
from IPython.utils.text import DollarFormatter

from ..options import config, option_line, words
from ..protocol.errors import JaxtrainError, SubmitError

if TYPE_CHECKING:
    from ..client.job import Job
    from ..options.definitions import Options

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
Interrupting the cell cancels the job.

The option line expands $name and {{expression}}. Options come from that line, then
`%jaxtrain config`, then JAXTRAIN_<OPTION> variables, then a profile in jaxtrain.toml.

{option_line.describe_options()}

As a line magic::

  %jaxtrain jobs                 list jobs
  %jaxtrain attach NAME          watch a job, and bind its handle to --out
  %jaxtrain logs NAME            print its log (--rank N, --follow)
  %jaxtrain source NAME [OTHER]  print its code, or how another job's differs
  %jaxtrain profile NAME         say where its time goes
  %jaxtrain export NAME TO       write its metrics to TensorBoard or MLflow
  %jaxtrain resume NAME          start a sweep's waiting trials
  %jaxtrain run FILE [-- ARGS]   run a script as a job
  %jaxtrain cancel NAME          stop it
  %jaxtrain delete NAME          remove it (or --older-than 30d)
  %jaxtrain config [OPTIONS]     show or set this notebook's defaults (--reset clears them)
  %jaxtrain runtimes             list Kubeflow's runtimes (--packages NAME)
  %jaxtrain doctor               check the set-up
  %jaxtrain examples DIR         copy the gallery of notebooks
"""


@magics_class
class JaxtrainMagics(Magics):
    @no_var_expand
    @line_cell_magic
    def jaxtrain(self, line: str, cell: str | None = None) -> None:
        if cell is None:
            self._run_verb(line)
        else:
            line, cell = words.continued(line, cell)
            self._run_cell(option_line.parse(words.split(line, self._expanded)), cell)

    jaxtrain.__doc__ = _HELP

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

        try:
            commands.run(list(words.split(line, self._expanded)), showing.NotebookScreen(self._namespace))
        except KeyboardInterrupt:
            raise _Interrupted("Stopped watching. A job that was running carries on.") from None

    def _run_cell(self, given: dict[str, Any], cell: str) -> None:
        from ..capture import capture_cell
        from ..client import submission
        from ..views.ending import Ending
        from . import showing

        options = config.resolve(given)
        capturing = partial(
            capture_cell,
            cell,
            self.shell,
            entry=options.entry,
            arguments=options.arg,
            include=options.include,
            extras=options.datasets,
        )
        if options.sweep:
            from . import sweeping

            sweeping.run_cell(capturing, options, given, self._namespace, _Interrupted)
            return
        capture = capturing()
        if options.dry_run:
            print(submission.plan(capture, options, given))
            return
        job = submission.start(capture, options, given, attached=not options.detach)
        try:
            self._namespace[options.out] = job
            if options.detach:
                showing.show(job, options.view)
            elif showing.watch(job, options.view, Ending(raises=True, pulls=options.pull)):
                self._pull(job, options)
                job.wait()
        except KeyboardInterrupt:
            if not job.status.finished:
                job.cancel()
                self._pull(job, options)
            # Still an interrupt, so that Run All stops here, but without a traceback of our frames.
            raise _Interrupted(f"Job {job.name} was cancelled.") from None
        finally:
            job.feed.pipe.detach()

    def _pull(self, job: "Job", options: "Options") -> None:
        if not options.pull:
            return
        from ..client import pulling
        from ..views import changes

        try:
            lines = changes.summary(pulling.pull(job.feed, (), 0))
        except JaxtrainError as error:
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
