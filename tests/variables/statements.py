"""The statements that random notebooks are made of, by topic.

A statement is a template. `$list` stands for any expression that now gives a list, as `OPERANDS` defines
it, and `$list2` for another such. These placeholders are not operands:

    $new, $New   a name to assign, which may be in use; the capital is for a class or a factory
    $n           a small number
    $key, $attr  a key of a dict, and an attribute
    $value       a new value, or one that exists
    $i           the notebook's loop variable

`$global_list` and the like are bare names, which are never deleted afterwards, since a cell that can
reach an undefined name is refused. Every callable takes no argument, and every class takes one, `x`.
"""

import collections
import dataclasses
import functools
import random
import types
from collections.abc import Iterator

import numpy as np

from .comparing import is_a, is_users


@dataclasses.dataclass(frozen=True)
class Topic:
    """`makers` bring its objects into being, and `uses` share, read and change them."""

    imports: str
    makers: list[str]
    uses: list[str]


def _is_instance(value):
    """Of the notebook's classes with a `bump` method."""
    return is_users(type(value)) and hasattr(value, "bump")


def _has_attributes(value):
    return isinstance(value, types.SimpleNamespace) or _is_instance(value)


def _has_plain_dict(value):
    if isinstance(value, types.SimpleNamespace):
        return True
    is_special = hasattr(value, "__setstate__") or hasattr(value, "label")
    return _is_instance(value) and hasattr(value, "__dict__") and not is_special


def _is_callable(value):
    if isinstance(value, types.FunctionType):
        return value.__code__.co_argcount == len(value.__defaults__ or ())
    return isinstance(value, types.MethodType | functools.partial)


def _is_array(value):
    return isinstance(value, np.ndarray) and value.size > 0


def _is_number_array(value):
    return is_a(value, "jax", "Array") and value.dtype.name in ("float32", "int32")


OPERANDS = {
    "any": lambda value: True,
    "number": lambda value: type(value) in (int, float),
    "list": lambda value: type(value) is list,
    "filled_list": lambda value: type(value) is list and len(value) > 0,
    "sequence": lambda value: type(value) in (list, tuple),
    "tuple": lambda value: type(value) is tuple,
    "dict": lambda value: isinstance(value, dict),
    "filled_dict": lambda value: isinstance(value, dict) and len(value) > 0,
    "set": lambda value: type(value) is set,
    "token": lambda value: type(value) is object,
    "defaultdict": lambda value: type(value) is collections.defaultdict,
    "ordered": lambda value: type(value) is collections.OrderedDict and len(value) > 0,
    "deque": lambda value: type(value) is collections.deque,
    "object": _has_attributes,
    "object_with_y": lambda value: _has_attributes(value) and "y" in getattr(value, "__dict__", ()),
    "object_with_dict": _has_plain_dict,
    "instance": _is_instance,
    "labelled": lambda value: _is_instance(value) and hasattr(value, "label"),
    "class": lambda value: isinstance(value, type) and hasattr(value, "bump"),
    "callable": _is_callable,
    "function": lambda value: isinstance(value, types.FunctionType),
    "appender": lambda value: isinstance(value, types.BuiltinMethodType) and value.__name__ == "append",
    "iterator": lambda value: isinstance(value, Iterator),
    "random": lambda value: isinstance(value, random.Random),
    "rng": lambda value: isinstance(value, np.random.Generator),
    "array": _is_array,
    "long_array": lambda value: _is_array(value) and len(value) > 2,
    "even_array": lambda value: _is_array(value) and value.size % 2 == 0,
    "matrix": lambda value: _is_array(value) and value.ndim == 2,
    "jax": _is_number_array,
    "prng": lambda value: is_a(value, "jax", "Array") and value.dtype.name.startswith("key"),
    "param": lambda value: is_a(value, "flax.nnx", "Param"),
    "module": lambda value: is_a(value, "flax.nnx", "Module"),
    "rngs": lambda value: is_a(value, "flax.nnx", "Rngs"),
    "frame": lambda value: is_a(value, "pandas", "DataFrame"),
    "series": lambda value: is_a(value, "pandas", "Series"),
}

_CONTAINERS = Topic(
    "import collections, copy, dataclasses, functools, random, types",
    makers=[
        "$new = [$n, $value]",
        "$new = {'p': $value, 'q': [$n]}",
        "$new = ([$n], $value)",
        "$new = {$n, 'p'}",
        "$new = $new2 = []",
        "$new = [[$n]] * 2",
        "$new = float('0.$n')",
        "$new = types.SimpleNamespace(x=$value, y=$value2)",
    ],
    uses=[
        "$new = $any",
        "$new = $n",
        "$new = [$any, $any2]",
        "$new, $new2 = $any, $any2",
        "$new = copy.copy($any)",
        "$new = copy.deepcopy($any)",
        "$new = $number + $n",
        "$new = $tuple + ($value,)",
        "$new = len($sequence)",
        "$new = list($dict.values())",
        "for $i in range(2):\n    $name_number = $name_number / 2",
        "$name_any, $name_any2 = $name_any2, $name_any",
        "del $deletable",
        "if $n < 0:\n    $unreached = 'never'",
        "$list.append($value)",
        "$list.append($list2)",
        "$list.insert(0, $n)",
        "$list.reverse()",
        "$name_list += [$value]",
        "$filled_list[-1] = $value",
        "$new = $shrinkable.pop()",
        "$shrinkable.clear()",
        "$list.append($name_list)\n$name_list = []",
        "$dict[$key] = $value",
        "$dict[$key] = $dict2",
        "$dict.pop($key, None)",
        "$dict[$key] = $dict.pop($key, $n)",
        "$new = $filled_dict.popitem()",
        "$set.add($n)",
        "$set.symmetric_difference_update({'p', ($n, 'q')})",
        "$object.$attr = $value",
        "del $object_with_y.y",
        "$new = vars($object_with_dict)",
    ],
)

_COLLECTIONS = Topic(
    "",
    makers=[
        "$new = collections.defaultdict(list, p=[$value])",
        "$new = collections.defaultdict(lambda: [$n])",
        "$new = collections.OrderedDict(p=$value, q=$n)",
        "$new = collections.deque([$value, $n], maxlen=3)",
        "$new = collections.Counter(p=$n)",
        "$new = object()\n$new2 = {$new: $value}",
        "$new = bytearray([$n])",
    ],
    uses=[
        "$new = $defaultdict[$key]",
        "$ordered.move_to_end(next(iter($ordered)))",
        "$deque.append($value)",
        "$deque.appendleft($n)",
        "$deque.rotate()",
        "$keyed[$token] = $value",
        "$new = $dict.get($token)",
        "$new = list($dict)",
    ],
)

_BUMP = """
    count = $n
    shared = []
    def bump(self):
        type(self).count += 1
        self.shared.append($n)
        self.y = self.count
        return self
$new = $New($value)"""

_CLASSES = Topic(
    "",
    makers=[
        "class $New:\n    def __init__(self, x):\n        self.x = x" + _BUMP,
        "class $New:\n    def __init__(self, x):\n        self.x, self.label = x, $unique" + _BUMP,
        "class $New:\n    __slots__ = ('x', 'y', 'z')\n    def __init__(self, x):\n        self.x = x"
        + _BUMP,
        "@dataclasses.dataclass\nclass $New:\n    x: object\n"
        "    z: list = dataclasses.field(default_factory=list)" + _BUMP,
        "class $New:\n    def __init__(self, x):\n        self.x = x\n"
        "    def __getstate__(self):\n        return {'fields': list(vars(self).items())}\n"
        "    def __setstate__(self, state):\n        vars(self).update(state['fields'])" + _BUMP,
        "@dataclasses.dataclass(frozen=True)\nclass $New:\n    x: int\n$new = {$New($n): $value}",
        "$New = collections.namedtuple('$New', 'x y')\n$new = $New($value, [$n])",
    ],
    uses=[
        "class $New($class):\n    def bump(self):\n        self.z = $n\n        return super().bump()\n"
        "$new = $New($n)",
        "$new = $class($value)",
        "$new = type($instance)",
        "$new = $instance.bump",
        "$new = $instance.count",
        "$new = isinstance($instance, $class)",
        "$new = {$labelled, $n}",
        "$new = {$labelled: $value}",
        "$instance.bump()",
        "$instance.$attr = $value",
        "$class.count = $n",
        "$class.extra = $value",
        "$class.shared.append($value)",
        "$callable()",
    ],
)

_FUNCTIONS = Topic(
    "",
    makers=[
        "def $New():\n    count = $n\n    def add():\n        nonlocal count\n        count += 1\n"
        "        return count\n    return add, lambda: count\n$new, $new2 = $New()",
        "$new = (lambda held: lambda: held)($value)",
        "$new = (lambda held: lambda: held.append($n))($list)",
        "def $new(seen=[]):\n    seen.append($n)\n    return seen",
        "def $new(*, held=$any):\n    return held",
        "def $new():\n    return $global_any",
        "def $new():\n    $global_list.append($n)",
        "def $new():\n    global $global_number\n    $global_number += $n",
        "$new = functools.partial($list.append, $value)",
        "$new = $list.append",
    ],
    uses=[
        "$callable()",
        "$new = $callable()",
        "$new = [$callable(), $callable2()]",
        "$appender($value)",
        "$function.note = $value",
    ],
)

_ITERATORS = Topic(
    "",
    makers=[
        "$new = iter(range($n, 20))",
        "$new = iter($iterated)",
        "$new = enumerate([$value, $n, $value2])",
        "$new = zip(range(3), ($value, [$n]))",
    ],
    uses=["$new = next($iterator, None)", "next($iterator, None)", "$new = list($iterator)"],
)

_RANDOM = Topic(
    "",
    makers=["$new = random.Random($n)"],
    uses=[
        "$new = $random.random()",
        "$random.gauss(0, 1)",
        "$random.shuffle($list)",
        "$new = random.random()",
        "$list.append(random.gauss(0, 1))",
        "random.shuffle($list)",
        "random.seed($n)",
        "$new = $n  # Try another seed later.",
    ],
)

_NUMPY = Topic(
    "import numpy as np",
    makers=[
        "$new = np.arange(6.0) + $n",
        "$new = np.arange(12).reshape(3, 4)",
        "$new = np.ones((2, 3), 'float32', order='F')",
        "$new = np.arange(8.0)\n$new2 = $new[2:6]",
        "$new = np.arange(300_000.0)\n$new2 = $new[$n : $n + 4]",
    ],
    uses=[
        "$new = $long_array[1:]",
        "$new = $array[:2]",
        "$new = $array[::2]",
        "$new = $array[::-1]",
        "$new = $matrix.T",
        "$new = $matrix[:, 0]",
        "$new = $even_array.reshape(2, -1)",
        "$new = $array.copy()",
        "$new = $array + $n",
        "$new = $array.sum()",
        "$list.append($array[:3])",
        "$name_array += $n",
        "$array[...] *= 2",
        "$array[0] = $n",
        "$array[-1] += $n",
        "$array.fill($n)",
    ],
)

_NUMPY_RANDOM = Topic(
    "import numpy as np",
    makers=["$new = np.random.default_rng($n)"],
    uses=[
        "$new = $rng.normal(size=2)",
        "$rng.integers(9, dtype='int32')",
        "$new = np.random.Generator($rng.bit_generator)",
        "$new = np.random.rand(2)",
        "$list.append(np.random.randn())",
        "np.random.seed($n)",
    ],
)

_JAX = Topic(
    "import jax, jax.numpy as jnp, numpy as np",
    makers=[
        "$new = jnp.array([$n, 1.0, 2.0])",
        "$new = {'p': jnp.array([$n, 1, 2]), 'q': jnp.asarray(0.5)}",
        "$new = jax.random.key($n)",
    ],
    uses=[
        "$name_jax += $n",
        "$new = $jax * 2",
        "$new = np.array($jax, ndmin=1)",
        "$new = float($jax.sum())",
        "$dict[$key] = $jax + $n",
        "$list.append($jax)",
        "$object.$attr = $jax * 2",
        "$new, $new2 = jax.random.split($prng)",
    ],
)

_NNX = Topic(
    "import jax, jax.numpy as jnp\nfrom flax import nnx",
    makers=[
        "class $New(nnx.Module):\n    def __init__(self, x):\n"
        "        self.kernel = nnx.Param(jnp.array([x, 1.0]))\n$new, $new2 = $New($n), $New(0)",
        "$new = nnx.Linear(2, 2, kernel_init=nnx.initializers.ones, rngs=nnx.Rngs($n))",
        "$new = nnx.Rngs($n)",
    ],
    uses=[
        "$new = $param",
        "$param[...] += $n",
        "$module.kernel = $param",
        "$module.inner = nnx.data($module2)",
        "$module.size = $n",
        "nnx.update($module, jax.tree.map(lambda leaf: leaf * 2, nnx.state($module)))",
        "$new = nnx.clone($module)",
        "$new = $rngs()",
    ],
)

_PANDAS = Topic(
    "import pandas as pd",
    makers=[
        "$new = pd.DataFrame({'p': [$n, 2, 1], 'q': [0.5, 1.5, 2.5], 'r': list('abc')})",
        "$new = pd.Series([$n, 1, 2], name='p')",
    ],
    uses=[
        "$new = $frame.copy(deep=False)",
        "$new = $frame['p']",
        "$new = $frame[:2]",
        "$new = $series[:2]",
        "$new = int($frame['p'].sum())",
        "$frame.iloc[0, 0] = $n",
        "$frame.loc[$frame.index[-1], 'q'] = $n",
        "$frame['s'] = $frame['p'] + $n",
        "$frame.sort_values('q', ascending=False, inplace=True)",
        "$series.iloc[-1] = $n",
        "$name_series += $n",
    ],
)

ERRORS = [
    "raise ValueError('planted')",
    "for $i in range(4):\n    $list.append($i)\n    1 / (2 - $i)",
    "$dict[$key] = $value; {}['planted']",
]

TOPICS = {
    "containers": _CONTAINERS,
    "collections": _COLLECTIONS,
    "classes": _CLASSES,
    "functions": _FUNCTIONS,
    "iterators": _ITERATORS,
    "random": _RANDOM,
    "numpy": _NUMPY,
    "np.random": _NUMPY_RANDOM,
    "jax": _JAX,
    "nnx": _NNX,
    "pandas": _PANDAS,
}
