"""IPython's syntax in a session's cell: which of it runs on the ranks, and which stays in the kernel."""

import ast
import re
from contextlib import suppress

from ..shipping import sources

_LINE_MAGICS = ("pip", "env", "cd", "pwd", "ls", "pinfo", "pinfo2")
CELL_MAGICS = ("time", "bash", "sh", "writefile")
_TIMED = re.compile(r"(?m)^([ \t]*(?:[\w., ]+=\s*)?)%(time|timeit)[ \t]+(.+)$")
_CALL = re.compile(r"(\s*)get_ipython\(\)\.run_line_magic\('(\w+)'.*")


def split(cell: str) -> tuple[str, str]:
    """Python for the ranks, on the same lines as the cell; and Python for the kernel, to be run first."""
    with suppress(SyntaxError, ValueError, RecursionError):  # It is not plain Python.
        sources.compile_quietly(cell, "<cell>", ast.PyCF_ONLY_AST)
        return cell, ""
    from IPython.core.inputtransformer2 import TransformerManager

    cell = _TIMED.sub(_timed, re.sub(r"\A(\s*)%%time\b.*", r"\1__shell__.time_cell()", cell))
    blank = cell[: len(cell) - len(cell.lstrip())].count("\n")
    lines, kernel = [""] * blank, []
    for line in TransformerManager().transform_cell(cell).split("\n"):
        if (call := _CALL.fullmatch(line)) and call[2] not in _LINE_MAGICS:
            kernel.append(line.strip())
            line = f"{call[1]}pass" if call[1] else ""
        lines.append(re.sub(r"get_ipython\(\)(?=\.(system|getoutput|run_\w+_magic)\()", "__shell__", line))
    return "\n".join(lines), "\n".join(kernel)


def _timed(found: re.Match[str]) -> str:
    start, magic, code = found.groups()
    code = re.sub(r"^(-[nr] ?\d+\s+)+", "", code)
    try:
        expression = ast.unparse(ast.parse(code, mode="eval"))
    except SyntaxError:
        return f"{start}with __shell__.timing(): {code}"
    return f"{start}__shell__.{'timed' if magic == 'time' else 'timeit'}(lambda: ({expression}))"


def names_in_commands(python: str) -> set[str]:
    """The variables that `$name`, `{name}` and `name?` may stand for."""
    lines = (line for line in python.split("\n") if "__shell__." in line)
    return {name for line in lines for name in re.findall(r"(?:[${]|'pinfo2?', ')(\w+)", line)}
