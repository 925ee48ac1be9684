"""Native classes and functions travel by a name that imports them, whatever their `__module__` says."""

import numpy as np
import safetensors.numpy

from jaxtrain_nb.shipping import references


def test_a_job_calls_a_class_that_claims_to_be_built_in(notebook, worker, tmp_path):
    safetensors.numpy.save_file({"w": np.arange(3)}, tmp_path / "weights")
    notebook.run(f"from safetensors import safe_open\npath = {str(tmp_path / 'weights')!r}")
    capture = notebook.capture("safe_open(path, 'np').get_tensor('w').tolist(), safe_open")
    assert worker.run(capture) == ([0, 1, 2], safetensors.safe_open)
    assert "safetensors" in capture.versions


def test_the_name_is_the_public_one():
    assert references.name_of(safetensors.safe_open) == ("safetensors", "safe_open")
    assert references.is_imported(safetensors.safe_open)


def test_a_function_of_an_extensions_submodule_travels(notebook, worker):
    notebook.run("from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature")
    capture = notebook.capture("encode_dss_signature(1, 2).hex()")
    assert worker.run(capture) == "3006020101020102"


def test_a_namesake_and_pythons_own_types_get_no_librarys_name():
    namesake = type("safe_open", (), {"__module__": "builtins"})
    assert [references.name_of(each) for each in (namesake, type(None), type(len))] == [None] * 3
    assert [references.exported_name(each) for each in (len, [].append)] == [None] * 2
