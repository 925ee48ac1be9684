"""Libraries' global settings: read on one side, applied on the other, or named as staying behind."""

import decimal
import json
import os
import random
import subprocess
import sys
import textwrap
import types

import jax
import numpy as np
import pytest

from jaxtrain_nb.shipping import generators
from jaxtrain_nb.shipping import library_settings as settings
from jaxtrain_nb.shipping.library_settings import earlier_seeds, mlflow_tracking

pytestmark = pytest.mark.filterwarnings("ignore::Warning:(mlflow|sqlalchemy|alembic|pydantic|keras)")


@pytest.fixture(autouse=True)
def put_back(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    before = settings.read()
    yield
    settings.apply(dict.fromkeys(settings.read()) | before)


def read(library):
    found = {name: value for name, value in settings.read().items() if name.startswith(f"{library}:")}
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    return found


def in_new_process(code, changes=None, folder=None):
    start = "import sys\nfrom jaxtrain_nb.shipping import library_settings as settings\n"
    start += f"settings.watch_seeds()\nsettings.apply({changes or {}!r})\n"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KERAS_")}
    for name in "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_ID":
        environment.pop(name, None)
    subprocess.run(
        [sys.executable, "-c", start + textwrap.dedent(code)], check=True, env=environment, cwd=folder
    )


def test_options_of_jax_and_numpy_go_there_and_back():
    assert read("jax") == read("numpy") == {}
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_numpy_dtype_promotion", "strict")
    jax.config.update("jax_explicit_x64_dtypes", "allow")
    np.seterr(divide="raise")
    np.set_printoptions(precision=np.int64(2), threshold=np.inf)
    changed = read("jax") | read("numpy")
    assert len(changed) == 5
    settings.apply(dict.fromkeys(changed))
    assert read("jax") == read("numpy") == {}
    settings.apply(changed)
    assert read("jax") | read("numpy") == changed
    assert (jax.numpy.ones(1).dtype, str(np.array([1 / 3]))) == ("float64", "[0.33]")
    assert settings.label("jax:jax_enable_x64") == "JAX's `jax_enable_x64`"


@pytest.mark.parametrize(("library", "module"), [("random", random), ("numpy", np.random)])
def test_a_seeding_is_told_from_a_draw(library, module):
    name = f"{library}:generator"
    assert read(library) == {}
    module.seed(0)
    seeded = read(library)[name]
    first = module.random()
    assert not settings.is_deliberate(name, seeded, read(library)[name])
    module.seed(0)
    assert settings.is_deliberate(name, seeded, read(library)[name])
    module.seed(None)
    generators.restore(generators.states([module.__name__]))
    assert read(library) == {}
    settings.apply({name: seeded})
    assert read(library) == {name: seeded}
    assert module.random() == first
    settings.apply({name: seeded})
    settings.apply({name: None})
    assert read(library) == {}
    assert module.random() != first


@pytest.mark.parametrize("draws", [0, 1, 5000])
@pytest.mark.parametrize("seed", [None, 0, 2**100 + 7, "text"])
def test_an_earlier_seed_is_told_from_the_systems_by_the_state(seed, draws):
    generator = random.Random(seed)
    for _ in range(draws):
        generator.random()
    assert earlier_seeds.in_python(generator) == (seed is not None)


def test_seeding_functions_still_travel_by_name(notebook, worker):
    notebook.run(
        "import random, numpy as np\nfrom random import seed\nfrom numpy.random import seed as other"
    )
    cell = "seed(3); other(3)\nrandom.random(), np.random.rand()"
    assert worker.run(notebook.capture(cell)) == (random.Random(3).random(), np.random.RandomState(3).rand())


def test_pytorch_is_watched_once_it_is_imported(monkeypatch):
    torch = types.ModuleType("torch")
    torch.initial_seed = lambda: 2**50
    torch.manual_seed = lambda seed=None: "result"
    torch.get_rng_state = lambda: types.SimpleNamespace(numpy=lambda: np.zeros(2, "uint8"))
    torch.seed = lambda: 1
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert read("torch") == {}
    assert torch.manual_seed(seed=2**40) == "result"
    assert read("torch")["torch:generator"]["state"] == "0000"
    torch.seed()
    assert read("torch") == {}


def test_a_fresh_process_has_nothing_to_say_and_notices_a_library_that_comes_later():
    in_new_process(
        """
        assert settings.read() == {}
        settings.apply({"keras:backend": "jax", "mlflow:run": None, "torch:generator": None})
        assert not {"keras", "mlflow", "torch"} & sys.modules.keys()
        from numpy.random import seed as start
        start(0)
        first = settings.read()["numpy:generator"]
        start(0)
        assert settings.is_deliberate("numpy:generator", first, settings.read()["numpy:generator"])

        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        shell.enable_gui = lambda gui: None
        shell.run_line_magic("matplotlib", "inline")
        import decimal, flax, keras, matplotlib.pyplot, pandas, sklearn
        matplotlib.pyplot.plot([1])
        assert settings.read().keys() == {"numpy:generator", "keras:backend"}, settings.read().keys()
        assert settings.staying_behind(sys.modules) == [], settings.staying_behind(sys.modules)

        pandas.set_option("display.max_rows", 3)
        sklearn.set_config(assume_finite=True)
        matplotlib.rc("lines", linewidth=7)
        flax.config.update("flax_filter_frames", False)
        warnings = settings.staying_behind(sys.modules)
        names = ["flax_filter_frames", "lines.linewidth", "display.max_rows", "assume_finite"]
        assert [warning.split("`")[1] for warning in warnings] == names, warnings
        """
    )


def test_settings_that_cannot_travel_are_named_if_the_cell_uses_their_library():
    mesh = jax.make_mesh((1,), ("data",), (jax.sharding.AxisType.Auto,), devices=jax.devices()[:1])
    with decimal.localcontext(prec=5), jax.set_mesh(mesh), np.printoptions(formatter={"int": hex}):
        assert settings.staying_behind(["os"]) == []
        assert settings.staying_behind(["decimal", "jax", "numpy"]) == [
            f"The {title} setting `{name}` stays behind, so repeat the call that set it in the cell."
            for title, name in [
                ("decimal", "getcontext().prec"),
                ("JAX", "set_mesh"),
                ("NumPy", "set_printoptions(formatter=...)"),
            ]
        ]


def test_keras_settings_and_its_generator_go_there_and_back():
    import keras

    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    keras.config.set_epsilon(1e-3)
    keras.utils.set_random_seed(1)
    seeded = read("keras")["keras:generator"]
    keras.random.normal(())
    changed = read("keras")
    assert not settings.is_deliberate("keras:generator", seeded, changed["keras:generator"])
    following = float(keras.random.normal(()))
    keras.utils.set_random_seed(1)
    assert settings.is_deliberate("keras:generator", seeded, read("keras")["keras:generator"])
    settings.apply(dict.fromkeys(settings.read()))
    assert read("keras") == {"keras:backend": "jax"}
    assert keras.layers.Dense(1).compute_dtype == "float32"
    settings.apply(changed)
    assert read("keras") == changed
    assert keras.layers.Dense(1, kernel_initializer="ones").compute_dtype == "bfloat16"
    assert float(keras.random.normal(())) == following


@pytest.mark.parametrize(
    ("uri", "carried"),
    [
        ("https://me:secret@host:5000/path", "https://host:5000/path"),
        ("postgresql://me:s/e?c@ret@host/db?password=secret", "postgresql://host/db"),
        ("https://host/?user=me@secret", "https://host/"),
        ("sqlite:///runs@1.db", "sqlite:///{}/runs@1.db"),
        ("file:./runs", "{}/runs"),
        ("runs", "{}/runs"),
        ("databricks", "databricks"),
    ],
)
def test_a_tracking_uri_is_absolute_and_has_no_credentials(uri, carried):
    assert mlflow_tracking.portable(uri) == carried.format(os.getcwd())


def test_a_job_logs_to_the_active_run_and_leaves_it_running(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.chdir(tmp_path)
    import mlflow

    mlflow.set_tracking_uri("runs")
    experiment = mlflow.set_experiment("trial").experiment_id
    with mlflow.start_run() as run:
        changes = read("mlflow")
        job = f"""
            import mlflow
            assert settings.read() == {changes!r}
            settings.apply({{"mlflow:run": None}})
            assert mlflow.active_run() is None
            with mlflow.start_run() as own:
                assert own.info.experiment_id == {experiment!r}
            settings.apply({changes!r})
            mlflow.log_metric("loss", 0.5)
        """
        (tmp_path / "job").mkdir()
        in_new_process(job, changes, tmp_path / "job")
        logged = mlflow.get_run(run.info.run_id)
        assert (logged.data.metrics, logged.info.status) == ({"loss": 0.5}, "RUNNING")
    assert "mlflow:run" not in read("mlflow")
