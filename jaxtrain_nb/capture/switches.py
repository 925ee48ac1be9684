"""A script's argparse options that take no value, found by reading its code."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..protocol.errors import SubmitError

_TRUTHS = {"true": True, "yes": True, "on": True, "1": True}
_TRUTHS |= {"false": False, "no": False, "off": False, "0": False}


@dataclass(frozen=True)
class Switch:
    """One option of a script that takes no value, such as `--verbose`.

    `flags` has the value that each flag sets. `default` is the value when none is given.
    """

    name: str
    flags: dict[str, bool]
    default: bool

    def set_in(self, argv: Sequence[str], text: str) -> list[str]:
        """The arguments, changed so that the option has the value that the text names."""
        value = _TRUTHS.get(text.lower())
        if value is None:
            raise SubmitError(
                f"--sweep {self.name} has the value {text!r}, but the script's {next(iter(self.flags))} "
                f"takes none. Write `--sweep {self.name}=True,False`."
            )
        setting = [flag for flag, sets in self.flags.items() if sets == value]
        if not setting and value != self.default:
            raise SubmitError(
                f"--sweep {self.name} has the value {text}, which no flag of the script sets. "
                "Give its option `action=argparse.BooleanOptionalAction`."
            )
        return [*(word for word in argv if word not in self.flags), *setting[:1]]


def find(name: str, trees: Iterable[ast.Module]) -> Switch | None:
    """The switch with that flag or `dest`, in the first module that defines such an option."""
    for tree in trees:
        options = [_Option.of(node) for node in ast.walk(tree) if _adds_argument(node)]
        if setting := [each for each in options if each.dest == _identifier(name)]:
            flags = {flag: value for each in setting for flag, value in each.values.items()}
            return Switch(name, flags, setting[0].default) if all(each.values for each in setting) else None
        for option in options:
            if _identifier(name) in map(_identifier, option.flags):
                return _by_flag(name, option)
    return None


@dataclass(frozen=True)
class _Option:
    """One call of `add_argument`. `values` is empty unless it is a switch."""

    flags: list[str]
    dest: str
    values: dict[str, bool]
    default: bool

    @classmethod
    def of(cls, call: ast.AST) -> "_Option":
        assert isinstance(call, ast.Call)
        words = [str(each.value) for each in call.args if isinstance(each, ast.Constant)]
        flags = sorted((word for word in words if word.startswith("-")), key=lambda flag: flag[:2] != "--")
        given = {
            each.arg: each.value.value if isinstance(each.value, ast.Constant) else ast.unparse(each.value)
            for each in call.keywords
        }
        action, values = str(given.get("action")), {}
        if action in ("store_true", "store_false"):
            values = dict.fromkeys(flags, action == "store_true")
        elif action.endswith("BooleanOptionalAction"):
            values = dict.fromkeys(flags, True)
            values |= {f"--no-{flag[2:]}": False for flag in flags if flag.startswith("--")}
        default = given.get("default")
        if not isinstance(default, bool):
            default = action == "store_false"
        return cls(flags, str(given.get("dest") or _identifier(flags[0] if flags else "")), values, default)


def _by_flag(name: str, option: _Option) -> Switch | None:
    """A name that is a flag's, and not the variable's, says whether that flag is given."""
    if not option.values:
        return None
    return Switch(name, {flag: flag in option.flags for flag in option.values}, default=False)


def _adds_argument(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "add_argument"


def _identifier(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")
