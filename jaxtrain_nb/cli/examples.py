"""`jaxtrain examples DIR`: the gallery's notebooks, and the modules that they import."""

from pathlib import Path

from ..protocol.errors import JaxtrainError

_PACKAGE = Path(__file__).parents[1]


class GalleryError(JaxtrainError):
    """The gallery could not be copied."""


def copy_gallery(folder: Path) -> list[Path]:
    """Copy the gallery into `folder`, and return its files there.

    Raises:
        GalleryError: A file of the same name is there and differs, in which case nothing is
            copied; or the folder cannot be written.
    """
    folder = Path(folder).expanduser()
    contents = {folder / source.name: source.read_bytes() for source in _sources()}
    try:
        changed = [path.name for path, content in contents.items() if _is_in_the_way(path, content)]
        if changed:
            raise GalleryError(
                f"{folder} already has its own {', '.join(changed)}, so nothing was copied. "
                "Choose another folder, or move that out of the way."
            )
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in contents.items():
            if not path.exists():
                path.write_bytes(content)
    except OSError as error:
        raise GalleryError(
            f"The gallery cannot be copied to {folder}: {error.strerror}. "
            "Choose a folder that you can write to."
        ) from None
    return list(contents)


def _sources() -> list[Path]:
    # A wheel has the gallery inside the package, and a checkout has it alongside.
    for home in (_PACKAGE / "gallery", _PACKAGE.parent / "notebooks"):
        if (home / "mnist.ipynb").is_file():
            files = [*sorted(home.glob("*.ipynb")), *sorted(home.glob("*.py"))]
            return [file for file in files if file.name != "conftest.py"]
    raise GalleryError(f"The installation in {_PACKAGE} has no gallery. Install jaxtrain-nb again.")


def _is_in_the_way(path: Path, content: bytes) -> bool:
    if path.is_file():
        return path.read_bytes() != content
    return path.exists() or path.is_symlink()
