"""Finds the global settings that differ from their defaults and do not travel."""

import functools
import logging
import runpy
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ...compat import option_defaults
from . import mlflow_tracking, numpy_options
from .imports import imported

_log = logging.getLogger(__name__)
_MAX_NAMED = 4
_MLFLOW_CREDENTIALS = (
    "The credentials and the query in MLflow's tracking URI stay behind, so pass the whole URI with "
    "`--env MLFLOW_TRACKING_URI=...` if the job needs them."
)


def staying_behind(libraries: Collection[str]) -> list[str]:
    """A warning for each of these top-level modules that has such settings."""
    warnings = []
    for library, (title, find) in _FINDERS.items():
        if library not in libraries or not (module := imported(library)):
            continue
        try:
            names = sorted(find(module))
        except Exception:  # A release that we do not know must not stop the cell.
            _log.debug("The settings of %s cannot be read.", library, exc_info=True)
            continue
        if names:
            warnings.append(_warning(title, names))
    if "mlflow" in libraries and hasattr(mlflow := imported("mlflow"), "get_tracking_uri"):
        uri = mlflow.get_tracking_uri()
        if mlflow_tracking.without_credentials(uri) != uri:
            warnings.append(_MLFLOW_CREDENTIALS)
    return warnings


def _warning(title: str, names: list[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in names[:_MAX_NAMED])
    if len(names) == 1:
        return f"The {title} setting {listed} stays behind, so repeat the call that set it in the cell."
    if len(names) > _MAX_NAMED:
        listed += f" and {len(names) - _MAX_NAMED} more"
    return f"The {title} settings {listed} stay behind, so repeat the calls that set them in the cell."


def _pandas(_: Any) -> Iterator[str]:
    return (name for name, value, default in option_defaults.of_pandas() if value != default)


def _sklearn(sklearn: Any) -> Iterator[str]:
    defaults = option_defaults.of_sklearn()
    return (name for name, value in sklearn.get_config().items() if value != defaults.get(name, value))


def _matplotlib(matplotlib: Any) -> Iterator[str]:
    inline = imported("matplotlib_inline.config")
    not_the_users = {"backend", "backend_fallback", "interactive"}
    if inline and inline.InlineBackend.initialized():
        not_the_users.update(inline.InlineBackend.instance().rc)
    # As plain dicts, since asking for "backend" would choose one.
    original = dict(dict.items(matplotlib.rcParamsOrig))
    for name, value in dict.items(matplotlib.rcParams):
        if name not in not_the_users and value is not original.get(name) and value != original.get(name):
            yield name


def _flax(flax: Any) -> Iterator[str]:
    defaults = _flax_defaults(imported("flax.configurations").__file__)
    return (name for name, default in defaults.items() if getattr(flax.config, name) != default)


@functools.cache
def _flax_defaults(path: str) -> dict[str, Any]:
    """Flax does not keep its defaults, so they are read from a second copy of the module that sets them."""
    fresh = runpy.run_path(path)
    return {flag.name: flag.value for flag in fresh.values() if isinstance(flag, fresh["FlagHolder"])}


def _decimal(decimal: Any) -> Iterator[str]:
    context = decimal.getcontext()
    for name in "prec", "rounding", "Emin", "Emax", "capitals", "clamp", "traps":
        if getattr(context, name) != getattr(decimal.DefaultContext, name):
            yield f"getcontext().{name}"


def _torch(torch: Any) -> Iterator[str]:
    if torch.get_default_dtype() != torch.float32:
        yield "set_default_dtype"
    if not torch.is_grad_enabled():
        yield "set_grad_enabled"
    if torch.are_deterministic_algorithms_enabled():
        yield "use_deterministic_algorithms"
    if torch.get_float32_matmul_precision() != "highest":
        yield "set_float32_matmul_precision"


def _jax(jax: Any) -> Iterator[str]:
    if jax.config.jax_default_device is not None:
        yield "jax_default_device"
    if jax.sharding.get_abstract_mesh().axis_names:
        yield "set_mesh"


def _numpy(np: Any) -> Iterator[str]:
    if any(mode in numpy_options.CALLBACK_MODES for mode in np.geterr().values()):
        yield "seterrcall"
    options = np.get_printoptions()
    yield from (
        f"set_printoptions({name}=...)" for name in ("formatter", "override_repr") if options.get(name)
    )
    if (random := imported("numpy.random")) and not isinstance(random.get_bit_generator(), random.MT19937):
        yield "random.set_bit_generator"


def _keras(keras: Any) -> Iterator[str]:
    if keras.distribution.distribution() is not None:
        yield "distribution.set_distribution"


_FINDERS: dict[str, tuple[str, Callable[[Any], Iterator[str]]]] = {
    "decimal": ("decimal", _decimal),
    "flax": ("Flax", _flax),
    "jax": ("JAX", _jax),
    "keras": ("Keras", _keras),
    "matplotlib": ("Matplotlib", _matplotlib),
    "numpy": ("NumPy", _numpy),
    "pandas": ("pandas", _pandas),
    "sklearn": ("scikit-learn", _sklearn),
    "torch": ("PyTorch", _torch),
}
