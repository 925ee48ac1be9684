"""The runner that travels with a bundle, so that workers need Python and JAX but not this package.

`python -u RUNTIME_FOLDER NAME ARGUMENTS...` calls `main()` of `jaxtrain_nb.node.NAME`.
"""

import hashlib
import importlib.util
import shutil
import tempfile
from functools import cache
from pathlib import Path

from ..history.journal import private_folder

TRAVELLING = ("compat", "protocol", "shipping", "training", "node")
_MAIN = b"""import importlib, sys
importlib.import_module("jaxtrain_nb.node." + sys.argv.pop(1)).main()
"""


@cache
def runtime_files(host: str = "") -> dict[str, bytes]:
    """The runner's files by relative path, less the folders in `node/hosts` of other hosts.

    Pickles need the cloudpickle that wrote them.
    """
    package = Path(__file__).parents[1]
    spec = importlib.util.find_spec("cloudpickle")
    assert spec and spec.origin
    pickler = Path(spec.origin).parent
    ours = [package / "__init__.py"]
    ours += [path for name in TRAVELLING for path in (package / name).rglob("*.py")]
    ours = [path for path in ours if path.parents[1] != package / "node/hosts" or path.parent.name == host]
    files = {"__main__.py": _MAIN}
    for root, paths in ((package.parent, ours), (pickler.parent, pickler.glob("*.py"))):
        files |= {path.relative_to(root).as_posix(): path.read_bytes() for path in sorted(paths)}
    return files


@cache
def runtime_digest() -> str:
    whole = b"\0".join(name.encode() + text for name, text in runtime_files().items())
    return hashlib.sha256(whole).hexdigest()[:16]


def runtime_folder() -> Path:
    """The runner on disk. It is named by its content, so an upgrade never changes a running job."""
    folder = private_folder("runtimes") / runtime_digest()
    if not folder.exists():
        draft = Path(tempfile.mkdtemp(prefix=".new-", dir=folder.parent))
        for name, content in runtime_files().items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
        try:
            draft.rename(folder)
        except OSError:  # Another process was quicker.
            shutil.rmtree(draft)
    return folder
