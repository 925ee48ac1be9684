"""Captures a function and its arguments, for `jt.submit`."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MappingProxyType
from typing import Any

from ..protocol.errors import SubmitError
from ..shipping import references, sources
from . import describing
from . import trials as sweeping
from .bundle import Capture
from .gathering import Gathering
from .outgoing import Outgoing
from .session_outgoing import SessionOutgoing
from .tracking.link import Link


def capture_call(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    include: Sequence[str] = (),
    extras: Mapping[str, Callable[..., Any] | str] = MappingProxyType({}),
    trials: sweeping.Trials = (),
    link_to: Callable[[dict[str, Any]], Link] | None = None,
) -> Capture:
    """Capture `fn(*args, **kwargs)`, with what it uses. Raises `SubmitError`.

    `extras` holds further functions, or their names, that the worker can ask for by key. `link_to`
    gives a namespace's link to the session that is to run it.
    """
    kwargs = {} if kwargs is None else kwargs
    if not isinstance(kwargs, Mapping) or not all(isinstance(key, str) for key in kwargs):
        raise SubmitError("`kwargs` must be a dict from argument names to values.")
    inner = _innermost(fn)
    name = getattr(inner, "__name__", type(inner).__name__).strip("<>")
    signature = describing.signature_of(fn)
    calls = [{**kwargs, **trial} for trial in trials or [{}]]
    shown = [describing.bind(name, signature, args, each, '`kwargs={"{}": ...}`') for each in calls]

    shell = sources.running_shell()
    main = shell.user_global_ns if shell else vars(sys.modules["__main__"])
    if isinstance(inner, FunctionType) and not references.home_of(inner.__globals__):
        main = inner.__globals__
    parameters = signature.parameters.values() if signature else ()
    labels = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    labels += [f"args[{index}]" for index in range(len(labels), len(args))]
    values = [("function", name, fn)]
    values += [(f"arg:{index}", labels[index], value) for index, value in enumerate(args)]
    values += [(f"kwarg:{key}", key, value) for key, value in kwargs.items()]
    values += sweeping.values_of(trials)
    for key, extra in extras.items():
        function = main.get(extra) if isinstance(extra, str) else extra
        if not callable(function):
            hint = describing.suggestion(extra, main) if isinstance(extra, str) else ""
            raise SubmitError(
                f"`{key}` must be a function or the name of one, and {extra!r} is neither.{hint}"
            )
        values.append((f"extra:{key}", getattr(function, "__name__", key), function))

    outgoing = (
        SessionOutgoing(link_to(main), shell, None) if link_to else Outgoing(main, shell, may_pull=False)
    )
    gathering = Gathering(main, shell, outgoing, values=values)
    if not link_to:
        gathering.check_helpers(())
    return gathering.finish(
        name, shown[0], include, {"trials": sweeping.described(trials, shown, [[]] * len(calls))}
    )


def _innermost(fn: Any) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    fn = inspect.unwrap(fn)
    return fn.__func__ if inspect.ismethod(fn) else fn
