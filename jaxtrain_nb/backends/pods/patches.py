"""`--pod-patch`: a file of YAML, merged into the pod template much as `kubectl patch` would merge it."""

import codecs
import difflib
import re
import unicodedata
from pathlib import Path
from typing import Any

import yaml

from ...node.hosts.pod.plan import CONTAINER
from ...protocol.errors import SubmitError
from .cluster import Json

# What tells apart the items of a list. Any other list is replaced whole, but for tolerations.
_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "schedulingGates": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
}
# Kubernetes takes only text there, and people write `true` and `8` without quotes.
_OF_TEXT = ("labels", "annotations", "nodeSelector")
_OURS = {"pod": ("restartPolicy", "subdomain", "hostname"), "container": ("command", "args")}
_LARGEST = 100_000
# Within an emoji or a Persian word, these are part of the spelling.
_JOINER = re.compile(r"(?<=[^\x00-\x7f])[\u200c\u200d](?=[^\x00-\x7f])")
# What web pages and word processors put in place of YAML's own signs, which YAML then takes for text.
_LOOKALIKES = {
    **dict.fromkeys("“”„‟‘’‚‛«»″′＂＇", "a straight quote"),
    **dict.fromkeys("‐‑‒–—−•", "a hyphen"),
}


def read(file: str | None) -> list[Json]:
    """The file's documents, checked."""
    if not file:
        return []
    try:
        with open(Path(file).expanduser(), "rb") as opened:
            text = opened.read(_LARGEST + 1)
        if len(text) > _LARGEST:
            raise ValueError(
                f"it is over {_LARGEST:,} bytes, which is more than a pod's manifest has room for"
            )
        documents = [each for each in yaml.load_all(_plain_text(text), _Loader) if each is not None]
        if not documents:
            raise ValueError("it is empty")
        return [_checked(each) for each in documents]
    except OSError as error:
        raise SubmitError(f"--pod-patch {file} cannot be read: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:  # Its own text would quote the line, which may hold a secret.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SubmitError(
            f"--pod-patch {file}{line} is not valid YAML: {error.problem}. Check the indentation there and "
            "just above. Pasted lines may hold tabs or no-break spaces."
        ) from None
    except _Misread as error:
        raise SubmitError(f"--pod-patch {file}, line {error.line} {error}.") from None
    except (yaml.YAMLError, UnicodeDecodeError):
        raise SubmitError(f"--pod-patch {file} is not plain text in UTF-8. Save it as that.") from None
    except RecursionError:
        raise SubmitError(f"--pod-patch {file} is nested without end.") from None
    except ValueError as error:
        raise SubmitError(f"--pod-patch {file} cannot be used: {error}.") from None


class _Misread(Exception):
    """A line that YAML would read otherwise than it looks. The message never quotes it."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def _plain_text(content: bytes) -> str:
    """The file's text, unless it has characters that cannot be seen outside its comments."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_wide else "utf-8-sig")
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        code = re.sub(r"""^ *#.*| #[^"']*$""", "", line)
        code = _JOINER.sub("_", code)
        for column, character in enumerate(code, 1):
            if not character.isascii() and unicodedata.category(character) in ("Zs", "Zl", "Zp", "Cf", "Cc"):
                raise _Misread(
                    number,
                    f"has {_name_of(character)} in column {column}. Pasted lines often hold no-break spaces "
                    "and hidden characters, which YAML takes for text. Type the line again. If the character "
                    f'is meant, write it as "{ascii(character)[1:-1]}" in double quotes',
                )
    return text


def _name_of(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()


def _is_run_together(node: yaml.Node) -> bool:
    """`team:ml`, with no space or with a wide colon, is one word to YAML."""
    return isinstance(node, yaml.ScalarNode) and node.style is None and bool(re.search("[:：]", node.value))


def _check_pair(key: yaml.Node, value: yaml.Node) -> None:
    if key.value in _OF_TEXT and _is_run_together(value):
        raise _Misread(value.start_mark.line + 1, f"must give {key.value} as `name: value`, with the space")
    if value.tag.endswith(":null") and _is_run_together(key):
        raise _Misread(key.start_mark.line + 1, "needs a plain colon and a space after each name")


class _Loader(yaml.SafeLoader):
    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if node.style is None and (meant := _LOOKALIKES.get(node.value[:1])):
            raise _Misread(
                node.start_mark.line + 1,
                f"has {_name_of(node.value[0])}, which YAML takes for text. Type {meant} in its place. "
                "If the character is meant, put the value in straight quotes",
            )
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        names = [key.value for key, _ in node.value]
        for index, (key, value) in enumerate(node.value):
            if key.value in names[:index]:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is given twice", key.start_mark)
            _check_pair(key, value)
            if key.value in _OF_TEXT and isinstance(value, yaml.MappingNode):
                _keep_as_typed(*(each for pair in value.value for each in pair))
            elif key.value == "value":
                _keep_as_typed(value)
        return super().construct_mapping(node, deep)


def _keep_as_typed(*nodes: yaml.Node) -> None:
    for node in nodes:
        if isinstance(node, yaml.ScalarNode) and not node.tag.endswith((":null", ":merge")):
            node.tag = "tag:yaml.org,2002:str"


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)  # JSON has no dates.


def _checked(document: Any) -> Json:
    shape = "a pod's template has `metadata` and `spec` at the top"
    if not isinstance(document, dict) or document.get("kind", "Pod") != "Pod":
        raise ValueError(shape)
    patch = {key: value for key, value in document.items() if key not in ("apiVersion", "kind") and value}
    for key, value in patch.items():
        if key not in ("metadata", "spec") or not isinstance(value, dict):
            near = difflib.get_close_matches(str(key), ["metadata", "spec"])
            raise ValueError(shape if near else f"{shape}, and {key} belongs under one of them")
    patch.get("metadata", {}).pop("name", None)
    spec = patch.get("spec", {})
    if "template" in spec:
        raise ValueError(f"{shape}. Give what is under `template`, not a whole Job")
    for container in spec.get("containers") or ():
        if isinstance(container, dict):
            container.setdefault("name", CONTAINER)
    _check_lists(patch)
    ours = [name for name in _OURS["pod"] if name in spec]
    ours += [name for name in _OURS["container"] if name in node_of(patch)]
    if ours:
        raise ValueError(f"jaxtrain needs its own {ours[0]} to run the job. Leave that out")
    return patch


def _check_lists(value: Any) -> None:
    for name, inner in value.items() if isinstance(value, dict) else ():
        if inner is None and name == "containers":
            raise ValueError("containers is empty")
        if (key := _KEYS.get(name)) and inner is not None:
            named = isinstance(inner, list) and all(isinstance(each, dict) for each in inner)
            if not (named and all(isinstance(each.get(key), str | int) for each in inner)):
                raise ValueError(f"{name} must be a list whose items start with `- {key}:`")
        if name == "tolerations" and not isinstance(inner, list | None):
            raise ValueError("tolerations must be a list")
        for each in inner if isinstance(inner, list) else [inner]:
            _check_lists(each)


def node_of(template: Json) -> Json:
    """The job's own container."""
    containers = template.get("spec", {}).get("containers", ())
    return next((each for each in containers if each["name"] == CONTAINER), {})


def apply(template: Json, patches: list[Json]) -> Json:
    for patch in patches:
        template = merge(template, patch)
    return template


def merge(base: Any, patch: Any, name: str = "") -> Any:
    """A null removes. Neither argument is changed."""
    if isinstance(patch, dict):
        base = base if isinstance(base, dict) else {}
        merged = {**base, **{key: merge(base.get(key), value, key) for key, value in patch.items()}}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(patch, list) and name == "tolerations":
        return [*(base or ()), *(each for each in patch if each not in (base or ()))]
    if isinstance(patch, list) and (key := _KEYS.get(name)):
        items = {each[key]: each for each in base or ()}
        for each in patch:
            # A variable or a volume has one source, so two definitions of it do not mix.
            items[each[key]] = merge(None if name in ("env", "volumes") else items.get(each[key]), each)
        return list(items.values())
    return patch


def with_native_sidecars(template: Json) -> Json:
    """Kubernetes stops such containers when the job's own has ended. Others would keep the pod running."""
    spec = template["spec"]
    others = [each for each in spec["containers"] if each["name"] != CONTAINER]
    for each in others:
        if "image" not in each:
            raise SubmitError(
                f"The container {each['name']} in --pod-patch has no image. The job's own container is "
                f"named {CONTAINER}."
            )
    if not others:
        return template
    sidecars = [*spec.get("initContainers", ()), *({**each, "restartPolicy": "Always"} for each in others)]
    return {**template, "spec": {**spec, "initContainers": sidecars, "containers": [node_of(template)]}}


def masked(value: Any, name: str = "") -> Any:
    """The same, without the values of variables."""
    if isinstance(value, list):
        return [masked(each, name) for each in value]
    if isinstance(value, dict):
        hidden = "value" if name == "env" else None
        return {key: "***" if key == hidden else masked(each, key) for key, each in value.items()}
    return value
