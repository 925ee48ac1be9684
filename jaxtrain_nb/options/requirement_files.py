"""Reads `--requirements FILE`: a requirements file, a `pyproject.toml` or a `pylock.toml`."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..protocol.errors import SubmitError
from ..protocol.masking import without_credentials

# The options of pip that a file may hold, as the variables that mean the same. True if there may be several.
_VARIABLES = {
    "-i": ("PIP_INDEX_URL", False),
    "--index-url": ("PIP_INDEX_URL", False),
    "--extra-index-url": ("PIP_EXTRA_INDEX_URL", True),
    "-f": ("PIP_FIND_LINKS", True),
    "--find-links": ("PIP_FIND_LINKS", True),
    "--trusted-host": ("PIP_TRUSTED_HOST", True),
    "--only-binary": ("PIP_ONLY_BINARY", False),
    "--no-binary": ("PIP_NO_BINARY", False),
    "--no-index": ("PIP_NO_INDEX", False),
    "--pre": ("PIP_PRE", False),
    "--prefer-binary": ("PIP_PREFER_BINARY", False),
}
_HASH = re.compile(r"\s+--hash[= ]\s*\S+")
_OPTION = re.compile(r"(--[\w-]+|-\w)\s*=?\s*(.*)")
_UTF_16 = (b"\xff\xfe", b"\xfe\xff")


@dataclass
class Requirements:
    """What a file asks of pip. `has_hashes` if it gives some, which are not checked."""

    pip: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    has_hashes: bool = False


def read(name: str) -> Requirements:
    path, found = Path(name).expanduser(), Requirements()
    if path.suffix != ".toml":
        _add_lines(path, found, ())
        return found
    try:
        document = tomllib.loads(_text(path))
        (_add_lock if "lock-version" in document else _add_project)(path, document, found)
    except (tomllib.TOMLDecodeError, KeyError, TypeError, AttributeError) as error:
        raise SubmitError(f"--requirements {path} is not a valid pyproject or pylock file: {error}") from None
    return found


def _text(path: Path) -> str:
    try:
        content = path.read_bytes()
        # PowerShell's `pip freeze > requirements.txt` writes UTF-16.
        return content.decode("utf-16" if content.startswith(_UTF_16) else "utf-8-sig")
    except OSError as error:
        raise SubmitError(f"--requirements {path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise SubmitError(f"--requirements {path} is not text. Save it as UTF-8.") from None


def _add_lines(path: Path, found: Requirements, above: tuple[Path, ...]) -> None:
    if path.resolve() in above:
        raise SubmitError(f"--requirements {path} includes itself.")
    text = re.sub(r"(?m)(^|\s)#.*$", "", "\n".join(_text(path).splitlines()))
    for line in filter(None, map(str.strip, text.replace("\\\n", " ").splitlines())):
        found.has_hashes |= bool(_HASH.search(line))
        line = _HASH.sub("", line).strip()
        if not (option := _OPTION.fullmatch(line)):
            found.pip.append(_checked(line, path))
        elif option[1] in ("-r", "--requirement"):
            _add_lines(path.parent / option[2].strip("\"'"), found, (*above, path.resolve()))
        elif option[1] in _VARIABLES:
            name, is_list = _VARIABLES[option[1]]
            before = found.env.get(name, "") if is_list else ""
            found.env[name] = f"{before} {option[2] or 1}".strip()
        elif option[1] in ("-e", "--editable"):
            # A folder of your own travels as code when the cell imports it.
            found.pip += [option[2]] if "://" in option[2] and not option[2].startswith("file:") else []
        elif option[1] != "--require-hashes":
            raise SubmitError(
                f"--requirements {path} has `{option[1]}`, which cannot be passed on. Resolve the file "
                "first, as with `pip-compile` or `pip lock`, and give the result."
            )


def _checked(line: str, path: Path) -> str:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        if not (re.match(r"[\w+]+://|[./~]", line) or line.endswith((".whl", ".tar.gz", ".zip"))):
            Requirement(line)
    except InvalidRequirement:
        raise SubmitError(
            f"--requirements {path} has `{without_credentials(line)[:200]}`, which is no requirement. "
            "Write one on each line, such as `flax>=0.10`."
        ) from None
    return line


def _add_project(path: Path, document: dict[str, Any], found: Requirements) -> None:
    if "dependencies" not in document.get("project", {}):
        raise SubmitError(
            f"--requirements {path} has no `dependencies` under [project]. Export them to a requirements "
            "file, and give that."
        )
    found.pip += [_checked(each, path) for each in document["project"]["dependencies"]]


def _add_lock(path: Path, document: dict[str, Any], found: Requirements) -> None:
    if not str(document["lock-version"]).startswith("1."):
        raise SubmitError(f"--requirements {path} has lock-version {document['lock-version']}. 1.x is read.")
    for package in document.get("packages", ()):
        name, marker = package["name"], package.get("marker", "")
        if "directory" in package:  # A folder of your own travels as code when the cell imports it.
            continue
        if re.search(r"\b(extras|dependency_groups)\b", marker):
            raise SubmitError(
                f"--requirements {path} holds several sets of packages, and {name} is in only some. "
                "Export the one that the job needs."
            )
        if vcs := package.get("vcs"):
            folder = f"#subdirectory={vcs['subdirectory']}" if "subdirectory" in vcs else ""
            requirement = f"{name} @ {vcs['type']}+{vcs['url']}@{vcs['commit-id']}{folder}"
        elif archive := package.get("archive"):
            requirement = f"{name} @ {archive['url']}"
        else:
            requirement = f"{name}=={package['version']}"
        found.has_hashes |= not vcs
        found.pip.append(_checked(f"{requirement} ; {marker}" if marker else requirement, path))
