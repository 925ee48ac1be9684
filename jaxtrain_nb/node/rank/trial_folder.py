"""A working folder for a trial that shares the notebook's disk.

It looks like the notebook's folder, because it has a link to each thing in that. Before Python
writes through a link, the link gives way: to a copy of the file, or to a folder with links of its
own. So the trial reads what the notebook has, and what it writes is its own.
"""

import os
import shutil
import sys
import threading
from pathlib import Path
from typing import Any

from ...protocol.files import locked

# The folders above the notebook's are linked too, this many of them, for paths such as `../data`.
_PARENTS = 2
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# For each event of Python's audit hooks, its arguments that are paths about to change.
_CHANGED_PATHS = {
    "os.mkdir": (0,),
    "os.remove": (0,),
    "os.rmdir": (0,),
    "os.rename": (0, 1),
    "os.truncate": (0,),
    "os.link": (1,),
    "os.symlink": (1,),
    "shutil.rmtree": (0,),
    "sqlite3.connect": (0,),
}
# These do not follow links into folders.
_SEARCHES = ("os.walk", "pathlib.Path.rglob", "pathlib.Path.glob")
_EVENTS = frozenset(("open", *_CHANGED_PATHS, *_SEARCHES))


def enter(tree: str, shared: str) -> str:
    """Work in the counterpart of the folder `shared` from now on, and return it.

    `tree` stands for the root of the file system. All ranks of the trial share it. A link
    beside it, whose name ends in `.cwd`, leads to the working folder.
    """
    os.makedirs(tree, exist_ok=True)
    mirror, original = _Mirror(Path(os.path.realpath(tree))), Path(os.path.realpath(shared))
    own = mirror.counterpart(original)
    top = [original, *original.parents][: _PARENTS + 1][-1]
    with locked(mirror.lock):
        if not (sign := Path(f"{tree}.cwd")).is_symlink():
            mirror.counterpart(top).mkdir(parents=True, exist_ok=True)
            mirror.fill(mirror.counterpart(top), top)
            mirror.open_up(own)
            sign.symlink_to(own)
    os.chdir(own)
    sys.addaudithook(mirror.on_event)
    return str(own)


class _Mirror:
    def __init__(self, tree: Path) -> None:
        self._tree = tree
        self.lock = tree.with_name(f"{tree.name}.lock")
        self._threads_at_work: set[int] = set()

    def counterpart(self, original: Path) -> Path:
        return self._tree / original.relative_to("/")

    def fill(self, folder: Path, original: Path) -> None:
        try:
            names = os.listdir(original)
        except PermissionError:  # It can be passed through, and not listed.
            names = [each.name for each in (Path.cwd(), *Path.cwd().parents) if each.parent == original]
        for name in names:
            if not os.path.lexists(folder / name):  # An attempt may have been killed here.
                (folder / name).symlink_to(original / name)

    def open_up(self, path: Path, keep_contents: bool = True) -> None:
        """Replace each link that we made on the way to `path`, and `path` itself if it is one."""
        for each in [*reversed(path.parents), path]:
            if not each.is_relative_to(self._tree) or not self._is_our_link(each):
                continue
            original, draft = each.readlink(), each.with_name(f".draft-{os.getpid()}")
            if original.is_dir():
                draft.mkdir()
                self.fill(draft, original)
                each.unlink()
                draft.rename(each)
            elif original.is_file() and keep_contents:
                shutil.copy2(original, draft)
                draft.replace(each)
            elif original.is_file():
                each.unlink()

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or (event == "open" and not arguments[2] & _WRITING):
            return
        if event in _SEARCHES and _is_our_own_search():
            return
        if (thread := threading.get_ident()) in self._threads_at_work:
            return
        self._threads_at_work.add(thread)
        try:
            self._prepare_for(event, arguments)
        finally:
            self._threads_at_work.discard(thread)

    def _prepare_for(self, event: str, arguments: tuple[Any, ...]) -> None:
        for place in _CHANGED_PATHS.get(event, (0,)):
            if not isinstance(arguments[place], str | bytes | os.PathLike):
                continue
            path = Path(os.path.abspath(os.fsdecode(arguments[place])))
            if not path.is_relative_to(self._tree):
                continue
            if event in _SEARCHES:
                # Below a link, the folders are the real ones.
                is_deep = event != "pathlib.Path.glob" or "**" in str(arguments[1])
                if is_deep and path.is_dir() and path == path.resolve():
                    with locked(self.lock):
                        self._open_all_below(path)
                continue
            # A file that goes, or is written anew, needs no copy. One that goes must be there to go.
            goes = event == "os.remove" or (event, place) == ("os.rename", 1)
            target = path.parent if goes else path
            if any(self._is_our_link(each) for each in (target, *target.parents)):
                with locked(self.lock):
                    self.open_up(target, keep_contents=event != "open" or not _empties(arguments[2]))

    def _open_all_below(self, folder: Path) -> None:
        for child in list(folder.iterdir()):
            is_link_to_folder = self._is_our_link(child) and not child.readlink().is_symlink()
            if is_link_to_folder and child.is_dir() and not self._tree.is_relative_to(child.readlink()):
                self.open_up(child)
            if child.is_dir() and not child.is_symlink():
                self._open_all_below(child)

    def _is_our_link(self, path: Path) -> bool:
        return path.is_symlink() and f"{self._tree}{path.readlink()}" == str(path)


def _is_our_own_search() -> bool:
    """Whether jaxtrain is looking for the files that the trial wrote."""
    frame: Any = sys._getframe(2)
    while frame and frame.f_globals.get("__name__") == "os":
        frame = frame.f_back
    return bool(frame) and str(frame.f_globals.get("__name__")).startswith("jaxtrain_nb.")


def _empties(flags: int) -> bool:
    return bool(flags & os.O_TRUNC and flags & os.O_CREAT)
