"""Modules beside the notebook, `--include`, and functions from scripts and test modules."""

import dataclasses
import functools
import importlib.util
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

from jaxtrain_nb import SubmitError
from jaxtrain_nb.capture import capture_call, source_text
from jaxtrain_nb.shipping import references
from jaxtrain_nb.shipping.results import read_result

from .conftest import WorkerError


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def files_of(capture):
    return {item.name for item in capture.inventory if item.kind in ("module", "file")}


def test_local_modules_travel_as_they_are_on_disk(notebook, any_worker, tmp_path):
    travelling = {
        "model.py": "def version(): return 'old'\ndef scale(n): return lambda x: x * n\nclass Net: pass",
        "deep.py": "NAME = 'deep'",
        "pkg/__init__.py": "",
        "pkg/settings.json": "{}",
        "pkg/a.py": "from .sub import b",
        "pkg/sub/b.py": "def get():\n    import deep\n    return deep.NAME",
        "spaces/used.py": "NAME = 'namespace'",
        "src/extra.py": "NAME = 'src'",
        "data/a b.txt": "included",
        "logs/1.csv": "",
    }
    write(tmp_path, travelling | dict.fromkeys(["unused.py", "spaces/unused.py", "logs/1.txt"], ""))
    write(tmp_path, {"data/env/pyvenv.cfg": "", "data/__pycache__/x.pyc": ""})
    write(tmp_path, {"pkg/.env": "", "pkg/corpus.txt": "x" * 2_000_000})
    notebook.run(
        "import sys; sys.path.append('src')\nimport model, extra\nfrom model import version",
        "triple, net = model.scale(3), model.Net()",
        "import importlib; _ = importlib.reload(model)",
    )
    write(tmp_path, {"model.py": "\n\n" + travelling["model.py"].replace("old", "new")})
    capture = notebook.capture(
        """
        import spaces.used, pathlib
        def train():
            from pkg import a
            return (version(), triple(2), type(net) is model.Net, a.b.get(), spaces.used.NAME, extra.NAME,
                    pathlib.Path("data/a b.txt").read_text())
        """,
        include=["data", "logs/*.csv"],
    )
    assert files_of(capture) == set(travelling)
    assert capture.imports == ["pathlib"]
    assert any_worker.run(capture) == ("new", 6, True, "deep", "namespace", "src", "included")


def test_modules_from_a_parent_folder_or_an_earlier_working_folder(notebook, worker, tmp_path, monkeypatch):
    write(tmp_path, {"first.py": "N = 1", "lib/second.py": "N = 2", "work/keep": ""})
    notebook.run("import first")
    sys.path[0] = "../lib"
    monkeypatch.chdir(tmp_path / "work")
    assert worker.run(notebook.capture("import second\nfirst.N, second.N")) == (1, 2)


def test_installed_packages_stay_even_under_the_working_folder(notebook, tmp_path):
    write(
        tmp_path, {"env/lib/site-packages/installed.py": "", "jaxtrain_nb/__init__.py": "", "json/x.py": ""}
    )
    sys.path.append(str(tmp_path / "env/lib/site-packages"))
    assert files_of(notebook.capture("import installed, jaxtrain_nb, json")) == set()


def test_an_editable_project_travels_unless_it_is_compiled(notebook, worker, tmp_path_factory, monkeypatch):
    project = tmp_path_factory.mktemp("project")
    write(project, {"mine/__init__.py": "N = 1", "built/__init__.py": "", "built/fast.so": ""})
    monkeypatch.setenv("PYTHONPATH", str(project))
    sys.path.append(str(project))
    assert files_of(notebook.capture("import mine, built")) == {"mine/__init__.py"}
    assert worker.run(notebook.capture("import mine\nmine.N")) == 1


def test_a_module_loaded_from_a_path_travels_by_value(notebook, worker, tmp_path):
    write(tmp_path, {"configs/small.py": "import math\nWIDTH = 9\ndef root(): return math.sqrt(WIDTH)"})
    notebook.run("""
        import importlib.util
        spec = importlib.util.spec_from_file_location("config", "configs/small.py")
        config = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(config)
    """)
    assert worker.run(notebook.capture("config.WIDTH, config.root()")) == (9, 3)


def test_a_module_that_fails_on_import_is_named(notebook, worker, tmp_path):
    write(tmp_path, {"fragile.py": ""})
    notebook.run("import fragile")
    write(tmp_path, {"fragile.py": "1 / 0"})
    with pytest.raises(WorkerError) as caught:
        worker.run(notebook.capture("fragile"))
    assert "cannot load `fragile`: ZeroDivisionError" in caught.value.message


FACTOR = 3
UNUSED = threading.Lock()


@dataclasses.dataclass
class Outcome:
    value: int


def scaled(x, shift=0):
    assert x > 0
    return Outcome(x * FACTOR + shift)


def test_a_test_modules_function_travels_by_value(any_worker):
    capture = capture_call(scaled, (2,), {"shift": 1}, extras={"a": lambda: FACTOR, "b": "Outcome"})
    assert (capture.name, capture.arguments) == ("scaled", {"x": "2", "shift": "1"})
    assert files_of(capture) == set()
    assert any_worker.run(capture, "a") == (3, Outcome(7))


def test_other_callables(worker):
    assert worker.run(capture_call(functools.partial(scaled, 1))) == Outcome(3)
    assert worker.run(capture_call(max, [1, 2])) == 2
    assert worker.run(capture_call(Outcome(1).__eq__, [Outcome(1)])) is True


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ((scaled,), "needs a value for `x`"),
        ((scaled, (1, 2, 3)), "too many"),
        ((scaled, (1,), {"shfit": 1}), "mean `shift`"),
        ((scaled, ([UNUSED],)), r"`x\[0\]`"),
        ((lambda: FACTR,), "mean `FACTOR`"),  # noqa: F821
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises(SubmitError, match=message):
        capture_call(*call)


SCRIPT = """
    import pathlib, sys
    from jaxtrain_nb.capture import capture_call
    from jaxtrain_nb.shipping import program, results
    import sibling
    def train(n): return n * sibling.N, "jax" in sys.modules
    bundle = pathlib.Path(sys.argv[1])
    capture_call(train, (2,)).write(bundle)
    results.write_result(program.load(bundle).run(), bundle / "result")
"""


@pytest.mark.parametrize("how", ["file", "stdin"])
def test_scripts_and_repls_work_and_import_no_jax(tmp_path, how):
    script = textwrap.dedent(SCRIPT)
    write(tmp_path, {"project/train.py": script, "project/sibling.py": "N = 21"})
    (bundle := tmp_path / "bundle").mkdir()
    command, folder = (
        (tmp_path / "project/train.py", bundle) if how == "file" else ("-", tmp_path / "project")
    )
    subprocess.run([sys.executable, command, bundle], input=script, text=True, cwd=folder, check=True)
    assert (bundle / "files/sibling.py").exists()
    assert read_result(0, 1, lambda rank: bundle / "result") == (42, False)


def test_collecting_a_capture_does_not_crash_python(other_worker):
    def capture_in_a_cycle():
        import gc

        from jaxtrain_nb.capture import capture_call

        cycle = [capture_call(len, ["text"])]
        cycle.append(cycle)
        del cycle
        return gc.collect()

    assert other_worker.run(capture_call(capture_in_a_cycle)) > 0


MEMORY = """
    import pathlib, re, sys
    import numpy as np
    from jaxtrain_nb.capture import capture_call
    def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
    data = np.ones((50_000, 1000), "f4")
    other = np.ones((50_000, 1000), "f4")
    mapped = np.memmap("sparse", "u1", "w+", shape=100_000_000)
    before = peak()
    capture_call(len, [(data, data[1:], other[::4, ::2], mapped)]).write(pathlib.Path())
    print((peak() - before) // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_large_arrays_are_written_without_a_copy(tmp_path):
    megabytes = subprocess.check_output([sys.executable, "-c", textwrap.dedent(MEMORY)], cwd=tmp_path)
    assert int(megabytes) < 50
    blobs = list((tmp_path / "blobs").iterdir())
    assert sorted(blob.stat().st_size for blob in blobs) == [25_000_000, 100_000_000, 200_000_000]
    for blob in blobs:
        blob.unlink()


def test_a_large_array_is_written_once_unless_a_byte_of_it_changes(tmp_path):
    data, stored = np.zeros(2_200_001), []
    for number, last in enumerate([0, 0, 7]):
        data[-1] = last
        (tmp_path / str(number)).mkdir()
        capture_call(len, (data,)).write(tmp_path / str(number), may_rerun=True)
        stored.append(tmp_path / str(number) / "blobs" / "0")
    assert [path.samefile(stored[0]) for path in stored] == [True, True, False]
    assert [np.fromfile(path)[-1] for path in stored] == [0, 0, 7]


def test_a_jobs_source_has_a_module_in_the_encoding_that_it_declares(tmp_path):
    texts = {"declared.py": "# coding: latin-1\nword = 'café'", "undeclared.py": "word = 'thé'"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text, encoding="latin-1")
    source = source_text.with_files([], {name: tmp_path / name for name in texts}, [], {})
    assert "word = 'café'" in source
    assert "word = 'th\ufffd'" in source


RATE = 1.0


def rate():
    return RATE


def test_a_function_in_a_users_test_sees_what_a_fixture_has_set(worker, monkeypatch):
    monkeypatch.setitem(globals(), "RATE", 0.5)
    assert worker.run(capture_call(rate)) == 0.5


def test_a_module_is_not_taken_for_a_test_by_its_name(tmp_path, monkeypatch):
    (tmp_path / "test_set.py").write_text("def load(): ...")
    spec = importlib.util.spec_from_file_location("test_set", tmp_path / "test_set.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "test_set", module)
    spec.loader.exec_module(module)
    assert references.name_of(module.load) == ("test_set", "load")
