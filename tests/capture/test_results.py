"""Results from one process. Those sharded across processes are in `test_kernel`."""

import numpy as np
import pytest

from jaxtrain_nb.shipping import classes
from jaxtrain_nb.shipping.results import ResultError, read_result, write_result

from .conftest import WorkerError

CLASSES = """
    import dataclasses, enum
    LABEL = "notebook"
    class Plain:
        calls = 0
        def label(self): return LABEL
    @dataclasses.dataclass
    class Config:
        n: int = 1
    class Mode(enum.Enum):
        A = 1
"""


def test_instances_come_back_as_the_kernels_own_classes(notebook, any_worker):
    notebook.run(CLASSES)
    names = notebook.names
    before = dict(vars(names["Plain"]))
    body = "LABEL = 'job'\nPlain.calls = 5\nclass Child(Config): pass\nPlain(), Config(2), Mode.A, Child()"
    path = any_worker.execute(notebook.capture(body))
    plain, config, mode, child = read_result(0, 1, lambda rank: path)
    assert (type(plain), config, mode) == (names["Plain"], names["Config"](2), names["Mode"].A)
    assert isinstance(child, names["Config"])
    assert dict(vars(names["Plain"])) == before
    assert plain.label() == "notebook"
    assert "Child" not in names


def test_after_a_restart_only_an_unchanged_class_is_taken_for_the_same(notebook, worker, monkeypatch):
    notebook.run(CLASSES)
    path = worker.execute(notebook.capture("Config(2), Plain()"))
    notebook.restart()
    monkeypatch.setattr(classes, "_by_token", {})
    notebook.run(CLASSES.replace("return LABEL", "return 'edited'"))
    config, plain = read_result(0, 1, lambda rank: path)
    assert type(config) is notebook.names["Config"]
    assert plain.label() == "notebook"


def test_a_result_can_go_into_the_next_job(notebook, worker):
    notebook.names["model"] = worker.run(
        notebook.capture("""
            from flax import nnx
            SCALE = 3
            class Model(nnx.Module):
                def __init__(self): self.weight = nnx.Param(2.0)
                def __call__(self): return self.weight.get_value() * SCALE
            Model()
        """)
    )
    again = worker.run(notebook.capture("SCALE = 100\nmodel.weight.set_value(model())\nmodel"))
    assert (type(again), again()) == (type(notebook.names["model"]), 18)


def test_code_defined_in_the_cell_comes_back(notebook, any_worker):
    body = """
        import threading
        lock, scale = threading.Lock(), 3
        def train():
            from dataclasses import dataclass
            offset = 1
            @dataclass
            class Model:
                w: int
                def __call__(self, x): return self.w * x * scale + offset
                def guarded(self): return lock
            return Model(2), lambda: scale
    """
    model, function = any_worker.run(notebook.capture(body))
    assert (model(1), model.w, function()) == (7, 2, 3)
    with pytest.raises(NameError, match="lock"):
        model.guarded()
    assert "scale" not in notebook.names


def test_jax_arrays_come_back_as_numpy_and_keys_as_keys(notebook, any_worker):
    import jax

    body = "import jax\n{'half': jax.numpy.arange(4096, dtype='bfloat16'), 'key': jax.random.key(7)}"
    result = any_worker.run(notebook.capture(body))
    assert type(result["half"]) is np.ndarray
    np.testing.assert_array_equal(result["half"], jax.numpy.arange(4096, dtype="bfloat16"), strict=True)
    assert result["key"] == jax.random.key(7)
    assert result["key"].device.platform == "cpu"


def test_what_cannot_come_back_is_named(notebook, worker):
    with pytest.raises(WorkerError) as caught:
        worker.run(notebook.capture("import threading\n{'ok': 1, 'bad': [threading.Lock()]}"))
    assert caught.value.kind == "ResultError"
    assert "`result['bad'][0]` (_thread.lock)" in caught.value.message


def test_a_result_that_needs_a_module_the_kernel_lacks(notebook, worker):
    body = """
        open("made_there.py", "w").write("class Thing: pass")
        import importlib; importlib.invalidate_caches()
        import made_there
        made_there.Thing()
    """
    with pytest.raises(ResultError, match="made_there"):
        worker.run(notebook.capture(body))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-3], "cannot be read"),
        (lambda data: data[:16], "cannot be read"),
        (lambda data: b"", "not a result file"),
        (lambda data: data.replace(b'"format": 1', b'"format": 9'), "format 9"),
    ],
)
def test_a_damaged_or_newer_file_is_an_error(tmp_path, damage, message):
    path = tmp_path / "result"
    write_result([1], path)
    assert list(tmp_path.iterdir()) == [path]
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ResultError, match=message):
        read_result(0, 1, lambda rank: path)


def test_other_ranks_are_not_fetched_without_need(tmp_path):
    write_result({"a": np.arange(5000)}, tmp_path / "1")
    assert read_result(1, 4, {1: tmp_path / "1"}.__getitem__)["a"].sum() == 12_497_500
