"""Each hook into JAX is tried on a known program. The install suite runs this on the newest JAX too."""

import re

import jax
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.compat import jax_compiles, jax_layouts, jax_private, jax_programs
from jaxtrain_nb.node.rank.checks import hooks

PROBES = hooks._FOR_ALL | hooks._FOR_PEERS


def test_every_hook_sees_its_program():
    assert hooks.blind(PROBES) == []


@pytest.mark.parametrize(
    ("module", "name", "blinded", "loss"),
    [
        (jax_programs, "_GROUPS", re.compile("device_groups=(.*)"), "do not work together"),
        (jax_programs, "_ORIGIN", re.compile("source=(.*)"), "do not work together"),
        (jax_programs, "_LOOPS", "jax._src.loops", "do not work together"),
        (jax_programs, "function_of", lambda jitted: jitted, "do not work together"),
        (jax_compiles, "EVENT", "/jax/renamed", "compiles again"),
        (jax_layouts, "_HOME", "jax._src.gone", "may move the arrays"),
        (jax_private, "pytree_registry", dict, "pytree registration"),
        (jax_private, "_JIT_OPTIONS", (), "without their options"),
        (jax_private, "active_meshes", list, "active mesh"),
    ],
)
def test_a_blind_hook_is_found(monkeypatch, module, name, blinded, loss):
    monkeypatch.setattr(module, name, blinded)
    (found,) = hooks.blind(PROBES)
    assert loss in found


# As in a release of JAX that keeps a private name, and no longer calls it.
UNUSED_NAMES = """
import types
import jax._src.api

jax._src.api.ad = types.SimpleNamespace(**vars(jax._src.api.ad))
"""


def test_a_job_warns_of_blind_hooks_and_only_a_pass_is_remembered(empty_home, tmp_path):
    def warnings(**options):
        return jt.submit(jax.process_index, nodes=2, **options).wait().state().warnings

    (tmp_path / "sitecustomize.py").write_text(UNUSED_NAMES)
    blinded = {"PYTHONPATH": str(tmp_path)}
    (warning,) = warnings(env=blinded)
    assert f"cannot see into JAX {jax.__version__}, so ranks that do not work together" in warning
    assert list(empty_home.rglob("checked-hooks/*")) == []
    assert warnings() == []
    assert warnings(env=blinded) == []  # It is not tried again with this version.
