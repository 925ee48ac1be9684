import jax
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh

import jaxtrain_nb as jt
from jaxtrain_nb.training import meshes


@pytest.fixture(autouse=True)
def forget_the_last_mesh(monkeypatch):
    monkeypatch.setattr(meshes, "_last", None)


def test_the_default_is_one_automatic_data_axis():
    mesh = jt.mesh()
    assert dict(mesh.shape) == {"data": jax.device_count()}
    assert mesh.axis_types == (AxisType.Auto,)


def test_minus_one_takes_the_devices_that_are_left():
    assert meshes._sizes({"data": -1, "model": 4}, 24) == {"data": 6, "model": 4}


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"data": -1, "model": -1}, "only one axis can be -1"),
        ({"data": -1, "model": 3}, "multiple of 3 devices, but there are 8"),
        ({"data": 2, "model": 2}, r"covers 4 device\(s\), but there are 8"),
        ({"data": 0}, "data must be a positive whole number"),
        ({"data": 8.0}, "data must be a positive whole number"),
    ],
)
def test_sizes_that_cannot_work_are_explained(axes, message):
    with pytest.raises(ValueError, match=message):
        meshes._sizes(axes, 8)


def test_batches_use_the_given_then_the_active_then_the_last_mesh():
    def axes(**options):
        return next(jt.batches(np.arange(64), 64, **options)).sharding.mesh.axis_names

    assert axes() == ("data",)
    given, active = jt.mesh(data=-1, given=1), jt.mesh(data=-1, active=1)
    jt.mesh(data=-1, last=1)
    assert axes() == ("data", "last")
    with jax.set_mesh(active):
        assert axes() == ("data", "active")
        assert axes(mesh=given) == ("data", "given")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_older_with_statement_also_activates_a_mesh():
    with Mesh(np.array(jax.devices())[:, None], ("data", "older")):
        assert meshes.current_mesh().axis_names == ("data", "older")


def test_batches_need_a_data_axis():
    with pytest.raises(ValueError, match="axis named 'data'"):
        jt.batches(np.arange(64), 64, mesh=jt.mesh(model=-1))
