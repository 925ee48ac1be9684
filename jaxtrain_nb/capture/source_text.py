"""What a job remembers of its code: one text, with no cell number in it, so that two of them compare."""

import functools
import hashlib
import os
import re
import subprocess
import tokenize
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..protocol.manifest import Manifest
from ..protocol.masking import without_credentials
from ..shipping.packing import Packer
from . import describing

SETTINGS_FILES = (".yaml", ".yml", ".toml", ".gin", ".ini", ".cfg")
_MOST_TEXT = 200_000
# A name and the text that it is given: an assignment, a keyword, a default, a dict's entry, `environ[...]`.
_GIVEN = re.compile(
    r"""(?P<start>(?<![\w-])(?P<name>[\w-]{1,80})"""
    r"""(?:["']\]?\s*[=:,]|\s*:[\w |.\[\]]{1,40}=|\s*[=:])\s*\(?\s*[bfru]{0,2})"""
    r"""(?=(?P<quote>\"\"\"|'''|["']))"""
)
_SETTING = re.compile(r"(?m)^(?P<start>[ \t-]*(?P<name>[\w.-]+)[ \t]*[:=][ \t]*)\S.*")


def compose(
    manifest: Manifest,
    packer: Packer,
    constants: Sequence[str],
    files: Mapping[str, Path],
    versions: Mapping[str, str],
) -> str:
    """The cell, the functions and classes that it uses, its constants, and then its files."""
    cell, texts = manifest["cell"], manifest["sources"]
    used = [re.sub(r"\n{3,}", "\n\n\n", text).strip("\n") for name, text in texts.items() if name != cell]
    sections = {
        "The cell": masked(texts[cell].strip("\n")) if cell else "",
        "The code that it uses": masked("\n\n\n".join(filter(None, used))),
        "Constants": "\n".join(constants),
    }
    parts = [f"# ---- {title}\n{text}" for title, text in sections.items() if text]
    direct = {name.replace(".", "/") + ".py" for name in packer.modules}
    return with_files(parts, files, direct, versions)


def with_files(
    parts: list[str], files: Mapping[str, Path], first: Collection[str], versions: Mapping[str, str]
) -> str:
    """The whole text. Data and files past the limit are only counted, with a digest of them all."""
    head = [f"# Git commit: {commit}"] if (commit := _commit()) else []
    head += [f"# {name} {version}" for name, version in versions.items()]
    parts = ["\n".join(head), *parts]
    room = _MOST_TEXT - sum(map(len, parts))
    left_out = hashlib.sha256()
    count = 0
    for name in sorted(files, key=lambda name: (name not in first, name)):
        is_text = name.endswith((".py", *SETTINGS_FILES)) or re.search(r"conf.*\.json$", name)
        with suppress(OSError):  # Writing the bundle meets the same error, and explains it.
            status = files[name].stat()
            if is_text and status.st_size <= room:
                room -= status.st_size
                parts.append(f"# ---- {name}\n{_text_of(files[name], status.st_mtime_ns, status.st_size)}")
            else:
                count += 1
                left_out.update(_digest_of(files[name], status.st_mtime_ns, status.st_size))
    if count:
        parts.append(f"# ---- Files that are not shown: {count}, with digest {left_out.hexdigest()[:12]}")
    text = "\n\n".join(parts)
    return (text if len(text) <= 2 * _MOST_TEXT else f"{text[:_MOST_TEXT]}\n# ---- Cut here") + "\n"


def masked(code: str) -> str:
    """Without keys, the passwords of URLs, and any text that is given to a name such as `api_key`."""
    kept, position = [], 0
    for found in _GIVEN.finditer(code):
        if found.end() >= position and describing.names_a_secret(found["name"]):
            quote = found["quote"]
            literal = re.compile(rf"{quote}(?:\\.|[^\\])*?{quote}", re.DOTALL).match(code, found.end())
            if literal:
                kept += [code[position : found.end()], f"{quote}***{quote}"]
                position = literal.end()
    return describing.KEYS.sub("***", without_credentials("".join(kept) + code[position:]))


@functools.lru_cache(maxsize=512)
def _text_of(path: Path, *stamp: int) -> str:
    text = masked(_read(path)).strip("\n")
    if path.suffix not in SETTINGS_FILES:
        return text
    return _SETTING.sub(
        lambda line: f"{line['start']}***" if describing.names_a_secret(line["name"]) else line[0], text
    )


def _read(path: Path) -> str:
    """In the encoding that it declares, as Python would read it."""
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (SyntaxError, UnicodeError):  # The text is only shown, so a few wrong letters do no harm.
        return path.read_text("utf-8-sig", "replace")


@functools.lru_cache(maxsize=4096)
def _digest_of(path: Path, *stamp: int) -> bytes:
    import xxhash

    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).digest()  # type: ignore[arg-type]


def _commit() -> str | None:
    here = Path.cwd()
    git = next((each / ".git" for each in (here, *here.parents) if os.path.exists(each / ".git")), None)
    if git is None:
        return None
    try:
        # A linked worktree has a file here, which names its own folder.
        git = git.parent / git.read_text().removeprefix("gitdir:").strip() if git.is_file() else git
        # Whatever moves HEAD adds a line to its log.
        return _commit_at(here, (git / "logs" / "HEAD").stat().st_size, (git / "HEAD").stat().st_mtime_ns)
    except (OSError, ValueError):  # Nothing shows when HEAD moves, so Git is asked each time.
        return _commit_at.__wrapped__(here)


@functools.lru_cache(maxsize=1)
def _commit_at(folder: Path, *stamp: int) -> str | None:
    command = ["git", "-C", str(folder), "rev-parse", "--verify", "HEAD"]
    with suppress(OSError, subprocess.SubprocessError):  # There is no Git, or no repository.
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=5).stdout.strip()
    return None
