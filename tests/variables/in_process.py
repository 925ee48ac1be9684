"""A notebook and its rank in one process, with the real mechanism between them and no job around it."""

import builtins
import random
import sys
import tempfile
import weakref
from pathlib import Path

import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from jaxtrain_nb.capture import capture_cell
from jaxtrain_nb.capture.tracking.link import Link
from jaxtrain_nb.capture.tracking.remote_variables import RemoteVariables
from jaxtrain_nb.client.pulls import from_job, from_session
from jaxtrain_nb.node.session.rescue_file import RescueFile
from jaxtrain_nb.node.session.worker import pulling, rescue
from jaxtrain_nb.node.session.worker.surroundings import Surroundings
from jaxtrain_nb.node.session.worker.variables import Variables
from jaxtrain_nb.protocol import records
from jaxtrain_nb.protocol.events import Event
from jaxtrain_nb.protocol.requests import RunCell, Task
from jaxtrain_nb.protocol.settings import Placement
from jaxtrain_nb.shipping import classes, library_settings, program, results, sources
from jaxtrain_nb.shipping.library_settings import seeds
from jaxtrain_nb.shipping.sync import pulls
from jaxtrain_nb.shipping.sync.settings import SharedSettings
from jaxtrain_nb.shipping.sync.table import Table

from . import comparing
from .drivers import DriverError
from .notebooks import Place

EVERYTHING = pulls.Allowance(float("inf"), float("inf"), 60)


class Process:
    """What two processes would not share. Within `with`, this process has this one's."""

    def __init__(self):
        self._held = (
            None,
            (weakref.WeakKeyDictionary(), weakref.WeakValueDictionary(), {}, weakref.WeakSet()),
            (random.Random().getstate(), np.random.RandomState().get_state()),
            dict.fromkeys(seeds._GENERATORS, (None, 0)),
        )

    def __enter__(self):
        self._swap()

    def __exit__(self, *_):
        self._swap()

    def _swap(self):
        main, registries, (python, numpy), seedings = self._held
        self._held = (
            sys.modules["__main__"],
            (classes._tokens, classes._by_token, sources.received, Table.living),
            (random.getstate(), np.random.get_state()),
            {name: (each.seeding, each.highest) for name, each in seeds._GENERATORS.items()},
        )
        sys.modules["__main__"] = main or sys.modules["__main__"]
        classes._tokens, classes._by_token, sources.received, Table.living = registries
        random.setstate(python)
        np.random.set_state(numpy)
        for name, each in seeds._GENERATORS.items():
            each.seeding, each.highest = seedings[name]


class InProcess:
    """A `Driver`.

    Attributes:
        mishaps: If it is set to a `random.Random`, deliveries get lost and workers are replaced.
        said: All warnings and cautions.
    """

    def __init__(self, folder):
        self._folder, self.mishaps = Path(folder), None
        self._builtins, self._main = set(vars(builtins)), sys.modules["__main__"]
        library_settings.watch_seeds()
        InteractiveShell.clear_instance()
        self.shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
        self.shell.showtraceback = lambda *_, **__: None
        self.namespace = self.shell.user_global_ns
        self._start_session()

    def close(self):
        InteractiveShell.clear_instance()
        sys.modules["__main__"] = self._main
        for name in set(vars(builtins)) - self._builtins:
            delattr(builtins, name)

    def _start_session(self):
        self.said, self._touched = [], None
        self.link, self._remote, self._rank = Link(self.namespace), RemoteVariables(), Process()
        with self._rank:
            self.variables = Variables(self._hear, self._new_folder() / "replaced")
            self._surroundings = Surroundings(self._folder)

    def _hear(self, record):
        self._remote.observe(Event("rank", 0, 0, 0, 1, record))
        if isinstance(record, records.Warning):
            self.said.append(record.message)
        elif isinstance(record, records.LeftBehind):
            self.said.append(record.reason)
        elif isinstance(record, records.Touched):
            self._touched = record

    def _new_folder(self):
        return Path(tempfile.mkdtemp(dir=self._folder))

    def _happens(self, chance):
        return self.mishaps is not None and self.mishaps.random() < chance

    def run(self, source, place):
        if place is Place.PLAIN:
            outcome = self.shell.run_cell(f"{source}\npass", store_history=True)
            error = outcome.error_before_exec or outcome.error_in_exec
            return error and repr(error)
        if place is Place.PULL:
            return self._run_job(source)
        if self._happens(0.2):
            self._capture(source, in_session=True)  # It is cancelled before it reaches the rank.
        error = self.run_on_rank(source)
        if place is Place.SESSION_PULL:
            self.pull("cell", self._touched.names, self._touched.mentions)
        if self._happens(0.15):
            self.replace_worker()
        return error

    def _capture(self, source, in_session):
        self.link.catch_up(self._remote, nodes=1)
        self.link.unfinished = [lambda: True] if self._happens(0.3) else []  # As if a cell were ahead.
        link_to = (lambda _: self.link) if in_session else None
        self.shell.execution_count += 1
        capture = capture_cell(f"{source}\npass", self.shell, link_to=link_to)
        self.said += capture.warnings
        capture.write(bundle := self._new_folder())
        return capture, bundle

    def run_on_rank(self, source):
        capture, bundle = self._capture(source, in_session=True)
        with self._rank:
            manifest, variables = program.read_manifest(bundle), self.variables
            loaded = variables.receive(
                lambda table: program.load_into(variables.main, bundle, manifest, bundle, table),
                manifest,
                capture.delivery,
            )
            error = _error_of(loaded.run)
            variables.note_effects(manifest, capture.delivery, completed=not error)
        return error

    def pull(self, choice="all", names=(), mentions=()):
        if self._happens(0.2):
            self._ask(choice, names, mentions)  # The pull is interrupted before it is applied.
        request, file = self._ask(choice, names, mentions)
        if file:
            self._note(from_session.apply(self.link, file, lambda: iter(()), request))

    def _ask(self, choice, names, mentions):
        self.link.catch_up(self._remote, nodes=1)
        request, folder = from_session.request_for(self.link, choice, 0, mentions), self._new_folder()
        with self._rank:
            cell = RunCell("pull", Task.PULL, names=list(names), **request)
            written = pulling.write(
                self.variables, cell, folder / "values", folder / "shards", None, self._hear
            )
        self.link.catch_up(self._remote, nodes=1)
        return request, written and results.ResultFile(written[0], 0)

    def replace_worker(self):
        file = RescueFile(Placement(0, "", str(self._new_folder()), "", ""))
        with self._rank:
            self._surroundings.look()
            self.said += rescue.save(self.variables, self._surroundings, file, is_donor=True).lost.values()
        self._rank = Process()
        with self._rank:
            self.variables = Variables(self._hear, self._new_folder() / "replaced")
            self.said += rescue.restore(file.find(), self.variables, 0, self._folder)[0].values()

    def _run_job(self, source):
        _, bundle = self._capture(source, in_session=False)
        with Process():
            loaded = program.load(bundle)
            settings = SharedSettings(library_settings.read())
            error, delivery = _error_of(loaded.run), loaded.manifest["delivery"]
            writer = pulls.everything_changed(
                loaded.table, EVERYTHING, delivery, (), () if error else loaded.manifest["surely_deletes"]
            )
            written = writer.write(
                bundle / "values", bundle / "shards", settings=settings.changes(""), delivery=delivery
            )
            loaded.table.close()
        self.said += writer.outcome.left.values()
        if written:
            file = results.ResultFile(written[0], 0)
            self._note(from_job.apply(self.namespace, delivery["id"], file, lambda: iter(()), ()))
        return error

    def _note(self, applied):
        self.said += [*applied.problems.values(), *applied.cautions("the rank", "it")]

    def describe(self, notebook):
        return comparing.describe(self.namespace, notebook.names, notebook.generators)

    def describe_ranks(self, notebook, defined):
        uses = f"[{', '.join([*defined, *notebook.generators])}]"
        if not notebook.has_session:
            _, bundle = self._capture(uses, in_session=False)
            with Process():
                namespace = program.load(bundle).namespace
                return [comparing.describe(namespace, notebook.names, notebook.generators)]
        if error := self.run_on_rank(uses):
            raise DriverError(error)
        with self._rank:
            return [comparing.describe(self.variables.namespace, notebook.names, notebook.generators)]

    def clear(self, notebook, differed):
        if differed:
            print(*self.said, sep="\n")
        self.link.table.close()
        for name in notebook.names:
            self.namespace.pop(name, None)
        self._start_session()


def _error_of(run):
    try:
        run()
    except Exception as error:
        return repr(error)
    return None
