"""A Python that has JAX and nothing else, as a cluster's nodes may."""

import subprocess
import sys
import sysconfig
from pathlib import Path

OF_JAX = ("jax", "jaxlib", "numpy", "scipy", "ml_dtypes", "opt_einsum")


def make(folder):
    """Returns the interpreter. Its packages are links to this Python's, and it has no pip."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if entry.name.replace(".libs", "").partition("-")[0] in OF_JAX:
            (packages_of(folder) / entry.name).symlink_to(entry)
    return str(Path(folder, "bin", "python"))


def packages_of(folder):
    return next(Path(folder).glob("lib/*/site-packages"))


def install(folder, name, version="1.0", code="", requires=(), tag="py3-none-any", python=""):
    """Put a package of one module into a folder of packages, as an installer would."""
    info = f"{name}-{version}.dist-info"
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
    lines += [f"Requires-Python: {python}"] if python else []
    files = {
        f"{name}.py": f"VERSION = {version!r}\n{code}",
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *lines, ""]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    for path, text in files.items():
        Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, path).write_text(text)
