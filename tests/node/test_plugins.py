"""An image whose JAX has a CUDA plugin, made of empty packages with the real ones' requirements."""

import os
import subprocess
import sysconfig
import venv
import zipfile
from pathlib import Path

import pip
import pytest

from jaxtrain_nb.backends.runtime import runtime_folder

PLUGIN = "jax_cuda13_plugin"
OLD, NEW = "0.7.2", "0.10.2"


def files_of(name, version, *more):
    info = f"{name}-{version}.dist-info"
    return {
        f"{info}/METADATA": "\n".join(
            ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *more]
        ),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }


def release(version):
    needs = [f"Requires-Dist: jaxlib=={version}", f'Requires-Dist: {PLUGIN}=={version}; extra == "cuda13"']
    return [("jax", version, "Provides-Extra: cuda13", *needs), ("jaxlib", version), (PLUGIN, version)]


@pytest.fixture
def image(tmp_path):
    """Runs Python code in the image, and gives the last line that it prints."""
    venv.create(tmp_path / "image", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", vars={"base": str(tmp_path / "image")}))
    (packages / "pip").symlink_to(Path(pip.__file__).parent)
    for package in release(OLD):
        for name, text in files_of(*package).items():
            (packages / name).parent.mkdir(exist_ok=True)
            (packages / name).write_text(text)
    for package in [*release(NEW), ("flax", "1", f"Requires-Dist: jax>={NEW}")]:
        with zipfile.ZipFile(tmp_path / f"{package[0]}-{package[1]}-py3-none-any.whl", "w") as wheel:
            for name, text in files_of(*package).items():
                wheel.writestr(name, text)

    def run(code, python=tmp_path / "image/bin/python", platforms=""):
        env = {**os.environ, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "JAX_PLATFORMS": platforms}
        command = [python, "-c", f"from jaxtrain_nb.node import installer, versions\n{code}"]
        return subprocess.check_output(command, cwd=runtime_folder(), env=env, text=True).splitlines()[-1]

    run.packages = packages
    return run


def test_the_advice_keeps_the_accelerator(image):
    names = ("jax", "jaxlib")
    code = f"print(versions.mismatch({dict.fromkeys(names, NEW)}, versions.installed_versions({names})))"
    assert image(code).endswith(f'--pip "jax[cuda13]=={NEW}" --pip jaxlib=={NEW}')
    assert image(code, platforms="cpu").endswith(f"--pip jax=={NEW} --pip jaxlib=={NEW}")


def test_a_package_that_brings_a_newer_jax_brings_its_plugin(image, tmp_path):
    install = (
        f"print(installer.environment_with(['flax'], installer.Path({str(tmp_path)!r}), lambda _: None))"
    )
    ask = f"print(versions.installed_version('jaxlib'), versions.installed_version({PLUGIN!r}))"
    assert image(ask, python=image(install)) == f"{NEW} {NEW}"


def test_a_plugin_that_was_left_behind_is_named(image):
    assert image("print(versions.stale_plugin())") == "None"
    for name in ("jax", "jaxlib"):
        metadata = image.packages / f"{name}-{OLD}.dist-info/METADATA"
        metadata.write_text(metadata.read_text().replace(OLD, NEW))
        metadata.parent.rename(image.packages / f"{name}-{NEW}.dist-info")
    assert image("print(versions.stale_plugin())").endswith(f'Add --pip "jax[cuda13]=={NEW}".')
