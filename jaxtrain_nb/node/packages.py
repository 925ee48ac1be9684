"""Gives a node the packages that a job needs and its Python lacks, as copies of the notebook's.

Copies are kept in the node's cache by digest, with the notebook's answer, so the next job asks nothing.
"""

import hashlib
import importlib
import importlib.machinery
import os
import platform
import queue
import shutil
import site
import sys
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..protocol.blobs import BlobFolder
from ..protocol.errors import SetupError
from ..protocol.files import extract, write_whole
from ..protocol.packages import Needs
from ..protocol.records import Lacks, Phase, Record, Warning
from ..protocol.requests import Supply
from ..protocol.settings import Placement
from ..protocol.typed import to_json
from ..protocol.wording import duration_text
from . import bundles, installer
from .versions import distributions

_PATIENCE = 3600.0
# The notebook's answers, from the thread that hears them.
answers: queue.SimpleQueue[Supply] = queue.SimpleQueue()


def provide(bundle: Path, placement: Placement, key: str, emit: Callable[[Record], None]) -> list[str]:
    """Let this process import all that the bundle needs.

    Returns:
        The packages that had to be replaced by another version, but that it has imported already.
    """
    needs, cache = Needs.read(bundle), Path(placement.cache)
    if not (lacks := survey(needs, cache)):
        return []
    if not (supply := known_supply(lacks, cache)):
        supply = _without_copies(lacks, needs) if needs.obstacle else _ask(lacks, placement, key, emit)
    if supply.is_fatal:
        raise SetupError(str(supply.problem))
    if supply.problem:
        emit(Warning(f"A rank {supply.problem}"))
    folders = [_folder(cache) / digest for digest in supply.copies.values()]
    if supply.pip:
        folders.append(installer.packages_with(supply.pip, cache, emit))
    replaced = [name for name, digest in supply.copies.items() if _is_imported(_folder(cache) / digest)]
    if replaced := [name for name in replaced if name in lacks.installed]:
        return replaced
    for folder in folders:
        installer.add_to_path(folder)
        site.addsitedir(str(folder))
    return []


def in_use(names: list[str]) -> SetupError:
    return SetupError(
        f"needs the notebook's {', '.join(names)}, but has already imported its own, which is too old or too "
        "new. Give the notebook's version with --pip. In a session, `restart()` does too."
    )


def survey(needs: Needs, cache: Path) -> Lacks | None:
    """None if this Python has all that is needed."""
    if not needs.modules:
        return None
    importlib.invalidate_caches()
    installed = {name: version for name, (version, _) in distributions().items()}
    names = [
        n for n, modules in needs.modules.items() if n not in installed and not all(map(_exists, modules))
    ]
    if not names:
        return None
    version = sys.version_info
    abi = f"cp{version.major}{version.minor}{sys.abiflags}"
    facts = (names, dict(sorted(installed.items())), _markers(), abi, platform.libc_ver()[1])
    key = hashlib.sha256(to_json([facts, needs])).hexdigest()[:32]
    cached = [path.name for path in _folder(cache).glob("?" * 64) if _is_whole(path)]
    return Lacks(key, *facts, cached)


def known_supply(lacks: Lacks, cache: Path) -> Supply | None:
    """The notebook's answer to an earlier job, if its copies are all still here."""
    with suppress(FileNotFoundError, ValueError):  # The notebook is asked again.
        supply = Supply.decode((_folder(cache) / f"{lacks.key}.json").read_bytes())
        return supply if set(supply.copies.values()) <= set(lacks.cached) else None
    return None


def stock(supply: Supply, zips: BlobFolder, cache: Path) -> None:
    """Unpack the copies that the cache lacks, and remember the answer. Other nodes may be at it too."""
    for digest in supply.copies.values():
        target = _folder(cache) / zips.path(digest).name
        if _is_whole(target):
            continue
        draft = target.with_name(f".draft-{os.urandom(6).hex()}")
        try:
            _unpack(zips.path(digest), draft)
            if not _is_whole(target):
                shutil.rmtree(target, ignore_errors=True)
                with suppress(OSError):  # Another node was quicker.
                    draft.rename(target)
        except FileNotFoundError:
            if not _is_whole(target):  # Else a node with the same disk has unpacked it, and removed the zip.
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    write_whole(_folder(cache) / f"{bytes.fromhex(supply.key).hex()}.json", [supply.encode()])


def _ask(lacks: Lacks, placement: Placement, key: str, emit: Callable[[Record], None]) -> Supply:
    deadline = time.monotonic() + _PATIENCE
    emit(Phase("installing"))
    emit(lacks)
    with suppress(queue.Empty):  # That is reported below.
        while (supply := answers.get(timeout=max(deadline - time.monotonic(), 0))).key != lacks.key:
            pass
        wanted = [digest for digest in supply.copies.values() if digest not in lacks.cached]
        while time.monotonic() < deadline:
            with suppress(ConnectionError, TimeoutError):  # Rank 0 may be starting again.
                if bundles.gather(wanted, placement, key):
                    stock(supply, BlobFolder(placement.received), Path(placement.cache))
                    return supply
            time.sleep(0.05)
    raise SetupError(
        f"lacks {', '.join(lacks.names)}, and the notebook did not send that within "
        f"{duration_text(_PATIENCE)}. Its machine must be on when the job starts. Or add `--pip auto`."
    )


def _without_copies(lacks: Lacks, needs: Needs) -> Supply:
    pins = [f"{name}=={needs.versions[name].partition('+')[0]}" for name in lacks.names]
    if needs.may_install:
        return Supply(lacks.key, {}, [*pins, f"jax=={lacks.installed.get('jax', '')}".removesuffix("==")])
    problem = f"lacks {', '.join(lacks.names)}, and {needs.obstacle}. Add `--pip auto` to install that."
    return Supply(lacks.key, {}, [], problem, is_fatal=bool(set(lacks.names) & set(needs.required)))


def _folder(cache: Path) -> Path:
    (cache / "packages").mkdir(parents=True, exist_ok=True)
    return cache / "packages"


def _unpack(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as packed:
        extract(packed, folder)
    (folder / ".files").write_text(str(_count_files(folder) + 1))


def _is_whole(folder: Path) -> bool:
    """Scratch disks are purged file by file."""
    with suppress(FileNotFoundError, ValueError):  # It is not there.
        return _count_files(folder) >= int((folder / ".files").read_text())
    return False


def _count_files(folder: Path) -> int:
    count = 0
    for _, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        count += len(names)
    return count


def _exists(module: str) -> bool:
    """Whether something with no metadata provides it. A namespace package says nothing of its parts."""
    spec = importlib.machinery.PathFinder.find_spec(module)
    return bool(spec and spec.origin)


def _is_imported(copy: Path) -> bool:
    modules = (sys.modules.get(name.partition(".")[0]) for name in os.listdir(copy))
    return any(getattr(module, "__file__", None) for module in modules)


def _markers() -> dict[str, str]:
    """Without the kernel's release, which differs between the nodes of one cluster."""
    return {
        "implementation_name": sys.implementation.name,
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_system": platform.system(),
        "python_full_version": platform.python_version(),
        "python_version": ".".join(platform.python_version_tuple()[:2]),
        "sys_platform": sys.platform,
    }
