"""What a cell means: its entry point, its refusals, and what it takes from the notebook."""

import ast
import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from ..protocol.errors import SubmitError
from ..protocol.manifest import Manifest
from ..shipping import sources
from ..shipping.sources import Source
from . import describing, header, ipython_syntax
from . import trials as sweeping
from .bundle import Capture
from .gathering import Gathering
from .names import Def, Flow, bound_by, deleted_by, guarded_names, is_builtin
from .outgoing import Outgoing
from .session_outgoing import SessionOutgoing
from .tracking.link import Link

_NOTHING: Mapping[str, Any] = MappingProxyType({})
_READS_ARGV = {"argv", "parse_args", "parse_known_args", "FLAGS", "click", "typer", "tyro", "fire"}
_IPYTHON_SYNTAX = re.compile(r"\s*([\w.,\s]+=\s*)?[!%]|\s*\?|.*\?\s*$")


def capture_cell(
    source: str,
    shell: Any,
    *,
    entry: str | None = None,
    arguments: Mapping[str, Any] = _NOTHING,
    include: Sequence[str] = (),
    extras: Mapping[str, str] = _NOTHING,
    trials: sweeping.Trials = (),
    link_to: Callable[[dict[str, Any]], Link] | None = None,
    plain: bool = False,
) -> Capture:
    """Capture the body of a `%%jaxtrain` cell, with what it uses from `shell`'s notebook.

    `arguments` go to the entry function as keywords. `extras` names further functions, of the cell
    or the notebook, that the worker can ask for by key. `link_to` gives a namespace's link to the
    session that is to run it. A `plain` cell has no magic line, and a `def` at its end is not called.
    Raises `SubmitError`.
    """
    notebook = shell.user_global_ns
    link = link_to(notebook) if link_to else None
    magic_line = "" if plain else "\n"  # So that line numbers are those that the user sees.
    cell = Source(f"Cell {_execution_count(shell)}", magic_line + ipython_syntax.with_timing(source))
    tree, flags = _parse(cell, shell.compile.flags & sources.LAZY_ANNOTATIONS)
    if not tree.body and not entry and not link:
        raise SubmitError("The cell is empty. Put the code to run under the %%jaxtrain line.")
    flow = Flow(tree, flags)
    last = tree.body[-1] if tree.body and not plain else None
    # A session's cell may well end in a function for the next cell to call.
    if entry is None and isinstance(last, Def) and (not link or arguments or not _needs_arguments(last)):
        entry = last.name
    in_commands = ipython_syntax.names_in_commands(tree) - flow.needs.keys()
    needs = dict.fromkeys(in_commands, flow.bound_at_end) | flow.needs
    if plain:  # The last values are the ranks' own.
        needs = {name: bound for name, bound in needs.items() if name not in ("_", "__", "___")}
    for option, name in [("--entry", entry), *((f"`{key}`", name) for key, name in extras.items())]:
        if name is not None:
            if not (link and name in link.remote.variables):
                _check_function(option, name, flow, notebook)
            if name not in flow.bound_at_end:
                needs.setdefault(name, flow.bound_at_end)

    values = [(f"kwarg:{key}", key, value) for key, value in arguments.items() if entry]
    values += sweeping.values_of(trials if entry else ())
    # The ranks can only delete what they have.
    deleted = {name for name in deleted_by(tree) if name not in flow.required}
    needs |= dict.fromkeys(deleted, frozenset[str]())
    gathering = Gathering(
        notebook,
        shell,
        SessionOutgoing(link, shell, cell) if link else Outgoing(notebook, shell, may_pull=True),
        cell,
        needs,
        values,
        binds=flow.binds,
        bound_at_end=flow.bound_at_end,
        optional=(flow.binds - flow.required) | in_commands | deleted,
        attributes=[node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)],
    )
    if not link:
        _check_names(cell, flow, gathering)
    calls = [{**arguments, **trial} for trial in trials or [{}]]
    argv: list[list[str]] = [[]] * len(calls)
    if entry:
        signature = _signature(entry, flow, notebook)
        for call in calls:
            _check_typed(signature, call)
        shown = [describing.bind(entry, signature, (), call, "`--arg {}=VALUE`") for call in calls]
    else:
        if not link:
            _check_something_runs(flow, gathering)
        argv = [_command_line(cell, tree, call, "--sweep" if trials else "--arg") for call in calls]
        shown = [{key: describing.show(key, value) for key, value in call.items()} for call in calls]
    defined = [name for name in extras.values() if name in flow.binds]
    program: Manifest = {
        "surely_assigns": sorted(flow.bound_at_end - set(deleted_by(tree))),
        "surely_deletes": [
            name for node in tree.body if isinstance(node, ast.Delete) for name in deleted_by(node)
        ],
        "cell": cell.name,
        "entry": entry,
        "lazy": bool(flags),
        "extras": dict(extras),
        "defined": defined,
        "argv": argv[0],
        "trials": sweeping.described(trials, shown, argv),
    }
    if plain or "__shell__" in flow.needs:
        program["ipython"] = "plain" if plain else "needs"
    capture = gathering.finish(entry or "cell", shown[0], include, program)
    return dataclasses.replace(capture, header=header.read(tree, notebook))


def _needs_arguments(function: Def) -> bool:
    spec = function.args
    return len(spec.posonlyargs) + len(spec.args) > len(spec.defaults) or None in spec.kw_defaults


def _execution_count(shell: Any) -> int:
    # Versions of IPython differ on whether `execution_count` goes up before or after a cell runs.
    running = getattr(shell.displayhook, "exec_result", None)
    count: int = getattr(running, "execution_count", None) or shell.execution_count
    return count


def _parse(cell: Source, flags: int) -> tuple[ast.Module, int]:
    try:
        # Compiling finds what parsing alone does not, such as `return` outside a function.
        flags = sources.compile_quietly(cell.text, cell.name, flags).co_flags & sources.LAZY_ANNOTATIONS
        return sources.parse(cell), flags
    except SyntaxError as error:
        lines = sources.split_lines(cell.text)
        number = min(error.lineno or 2, len(lines))
        line = lines[number - 1].rstrip()
        where = f"{cell.name}, line {number}"
        if _IPYTHON_SYNTAX.match(line):
            raise SubmitError(
                f"{where} is IPython syntax, but workers run plain Python:\n    {line.strip()}\n"
                f"Move it to another cell, or use `subprocess.run` for a command and --pip for a package."
            ) from None
        caret = " " * ((error.offset or 1) - 1) + "^"
        raise SubmitError(
            f"{type(error).__name__} in {where}: {error.msg}\n    {line}\n    {caret}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise SubmitError(f"{cell.name} cannot be compiled: {error}") from None


def _check_function(option: str, name: str, flow: Flow, notebook: dict[str, Any]) -> None:
    if name in flow.binds or callable(notebook.get(name)):
        return
    if name in notebook:
        raise SubmitError(
            f"{option} names `{name}`, which is a {type(notebook[name]).__name__}, not a function."
        )
    known = [*flow.binds, *(key for key, value in notebook.items() if callable(value))]
    defined = ", ".join(node.name for node in flow.tree.body if isinstance(node, Def))
    hint = describing.suggestion(name, known) or (f" The cell defines: {defined}." if defined else "")
    raise SubmitError(f"{option} names `{name}`, which neither the cell nor the notebook defines.{hint}")


def _check_typed(signature: inspect.Signature | None, arguments: Mapping[str, Any]) -> None:
    """Refuse an `--arg` that Python reads in a way that its parameter's default shows was not meant."""
    for name, value in arguments.items():
        parameter = signature.parameters.get(name) if signature else None
        default = parameter.default if parameter else None
        word = value.lower() if isinstance(value, str) else ""
        if word in ("true", "false") and not isinstance(default, str):
            raise SubmitError(
                f"--arg {name}={value} would be text, which always counts as true. Write "
                f"`--arg {name}={word.capitalize()}`, or `--arg \"{name}='{value}'\"` for the text."
            )
        groups = isinstance(value, tuple) and all(type(each) is int for each in value) and value[1:]
        if groups and type(default) in (int, float) and all(100 <= each < 1000 for each in groups):
            raise SubmitError(
                f"--arg {name} would be the tuple {value}. For a number, write "
                f"`--arg {name}={''.join(map(str, value))}`."
            )


def _check_names(cell: Source, flow: Flow, gathering: Gathering) -> None:
    mentions = [node for node in ast.walk(flow.tree) if isinstance(node, ast.Name)]
    guarded = guarded_names(flow.tree)
    if "*" in flow.binds or (not guarded and any(node.id in ("exec", "globals") for node in mentions)):
        return  # the cell may define any name
    assigned = {node.id for node in mentions if isinstance(node.ctx, ast.Store)}
    for node in sorted(mentions, key=lambda node: (node.lineno, node.col_offset)):
        name = node.id
        if name not in flow.needs or name in guarded or is_builtin(name) or name in gathering.packer.writes:
            continue
        where = f"{cell.name}, line {node.lineno}"
        if name == "get_ipython" and name not in flow.binds and not guarded:
            raise SubmitError(f"{where} uses `get_ipython`, but workers run plain Python.")
        if name not in gathering.main and (name in flow.required or name not in flow.binds):
            raise gathering.undefined(name, where, flow.binds | assigned)
    gathering.check_helpers(flow.binds)


def _check_something_runs(flow: Flow, gathering: Gathering) -> None:
    body = flow.tree.body
    defined = [node for node in body if isinstance(node, Def)]
    if not defined:
        return
    reached = flow.reached
    if isinstance(body[-1], ast.Expr) and isinstance(body[-1].value, ast.Name):  # `train` for `train()`
        reached = Flow(ast.Module(body[:-1], []), flow.flags).reached
    # A notebook function may call one of the cell's, and so may an object whose decorator registered it.
    used = reached | (gathering.packer.reads - set(flow.needs))
    objects = {name for node in body if isinstance(node, ast.Assign) for name in bound_by(node)}
    for node in defined:
        decorators = {n.id for d in node.decorator_list for n in ast.walk(d) if isinstance(n, ast.Name)}
        if node.name in used or decorators & objects:
            return
    names = list(dict.fromkeys(node.name for node in defined))
    raise SubmitError(
        f"The cell defines {', '.join(f'`{name}`' for name in names)} but would run none of them. "
        f"End the cell with the `def` to run, call one, or choose one with `--entry {names[-1]}`."
    )


def _command_line(cell: Source, tree: ast.Module, arguments: Mapping[str, Any], option: str) -> list[str]:
    """`--arg` values as the options of a script that reads `sys.argv`."""
    words = {getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(tree)}
    if arguments and not words & _READS_ARGV:
        raise SubmitError(
            f"{option} {next(iter(arguments))} has no function to go to. "
            f"End the cell with a `def`, or name a function with --entry."
        )
    argv = []
    for name, value in arguments.items():
        dashed = "--" + name.replace("_", "-")
        flag = dashed if dashed in cell.text else f"--{name}"
        if isinstance(value, list | tuple):
            argv += [flag, *map(str, value)]
        else:
            argv.append(flag if value is True else f"{flag}={value}")
    return argv


def _signature(entry: str, flow: Flow, notebook: dict[str, Any]) -> inspect.Signature | None:
    """The entry's signature, if it can be known without running the cell."""
    if entry not in flow.binds:
        return describing.signature_of(notebook[entry]) if entry in notebook else None
    node = next((node for node in reversed(flow.tree.body) if entry in bound_by(node)), None)
    if not isinstance(node, Def) or not all(ast.unparse(d).endswith("jit") for d in node.decorator_list):
        return None

    def default(expr: ast.expr | None) -> Any:
        if expr is None:
            return inspect.Parameter.empty
        if isinstance(expr, ast.Name) and expr.id in notebook and expr.id not in flow.binds:
            return notebook[expr.id]
        try:
            return ast.literal_eval(expr)
        except (ValueError, TypeError):  # It is no literal, so it is shown as it is written.
            return describing.Written(ast.unparse(expr))

    spec, make = node.args, inspect.Parameter
    kinds = [make.POSITIONAL_ONLY] * len(spec.posonlyargs) + [make.POSITIONAL_OR_KEYWORD] * len(spec.args)
    defaults = [None] * (len(kinds) - len(spec.defaults)) + spec.defaults
    rows: list[Any] = [*zip([*spec.posonlyargs, *spec.args], kinds, defaults, strict=True)]
    rows.append((spec.vararg, make.VAR_POSITIONAL, None))
    rows.extend((arg, make.KEYWORD_ONLY, d) for arg, d in zip(spec.kwonlyargs, spec.kw_defaults, strict=True))
    rows.append((spec.kwarg, make.VAR_KEYWORD, None))
    return inspect.Signature([make(arg.arg, kind, default=default(d)) for arg, kind, d in rows if arg])
