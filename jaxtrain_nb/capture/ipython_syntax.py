"""IPython's syntax in a cell: which of it runs on the ranks, and which stays in the kernel.

On a rank, `__shell__` is IPython's shell and `__timing__` is `node.rank.timing`.
"""

import ast
import re
from contextlib import suppress

from ..shipping import sources

# These take code or names. The others' arguments are text, apart from `$name` and `{name}`.
_WITH_CODE = ("timeit", "prun", "pinfo", "pinfo2", "pdoc", "pdef", "psource", "pfile")
_LINE_MAGICS = (
    *_WITH_CODE,
    *("who", "whos", "who_ls", "psearch", "precision", "pip", "env", "set_env", "sx", "system"),
    *("cd", "pwd", "pushd", "popd", "dirs", "ls", "ll", "cat", "cp", "mv", "rm", "rmdir", "mkdir"),
)
CELL_MAGICS = (
    "time",
    "timeit",
    "capture",
    "prun",
    "bash",
    "sh",
    "script",
    "writefile",
    "file",
    "sx",
    "system",
)
# The code under these stays a part of the cell. Comments and further such lines may stand above them.
_AROUND_THE_CELL = re.compile(r"\A((?:\s*(?:#|__timing__\.|__shell__\.).*\n)*\s*)%%(time|capture)\b(.*)")
_TIMED = re.compile(r"(?m)^([ \t]*(?:[\w., ]+=\s*)?)%time[ \t]+(.+)$")
_CALL = re.compile(r"(\s*)get_ipython\(\)\.run_line_magic\('(\w+)'.*")


def with_timing(cell: str) -> str:
    """A job's cell, in which only `%%time` is understood."""
    found = _AROUND_THE_CELL.match(cell)
    return _AROUND_THE_CELL.sub(_around, cell) if found and found[2] == "time" else cell


def split(cell: str) -> tuple[str, str]:
    """Python for a session's ranks, on the same lines as the cell; and Python for the kernel to run first."""
    with suppress(SyntaxError, ValueError, RecursionError):  # It is not plain Python.
        sources.compile_quietly(cell, "<cell>", ast.PyCF_ONLY_AST)
        return cell, ""
    from IPython.core.inputtransformer2 import TransformerManager

    while _AROUND_THE_CELL.match(cell):
        cell = _AROUND_THE_CELL.sub(_around, cell)
    cell = _TIMED.sub(_timed, cell)
    lines, kernel = [], []
    # IPython sees a cell magic only on the first line.
    while head := re.match(r"[ \t]*((?:__timing__|__shell__)\.\w*cell\(.*|)\n", cell):
        lines.append(head[1])
        cell = cell[head.end() :]
    for line in TransformerManager().transform_cell(cell).split("\n"):
        if (call := _CALL.fullmatch(line)) and call[2] not in _LINE_MAGICS:
            kernel.append(line.strip())
            line = f"{call[1]}pass" if call[1] else ""
        lines.append(re.sub(r"get_ipython\(\)(?=\.(system|getoutput|run_\w+_magic)\()", "__shell__", line))
    return "\n".join(lines), "\n".join(kernel)


def _around(found: re.Match[str]) -> str:
    above, magic, options = found.groups()
    return above + (
        "__timing__.cell()" if magic == "time" else f"__shell__.capture_cell({options.strip()!r})"
    )


def _timed(found: re.Match[str]) -> str:
    start, code = found.groups()
    try:
        expression = ast.unparse(ast.parse(code, mode="eval"))
    except SyntaxError:  # It is a statement, or else the cell's own check reports it.
        return f"{start}with __timing__.statement(): {code}"
    return f"{start}__timing__.expression(lambda: ({expression}))"


def names_in_commands(tree: ast.Module) -> set[str]:
    """The variables that the cell's magics and commands may use."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(ast.Name("__shell__")), [ast.Constant(str(first)), *rest]):
                text = "\n".join(
                    [first, *(str(each.value) for each in rest if isinstance(each, ast.Constant))]
                )
                names.update(re.findall(r"(?<![\w.])(\w+)" if first in _WITH_CODE else r"[${](\w+)", text))
    return names
