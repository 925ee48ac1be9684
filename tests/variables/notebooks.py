"""Seeded random notebooks, rich in shared objects, for which plain Python always has an answer.

Each statement is run as it is written, so the next can choose among the objects that really exist. While
a session has changes that nobody pulled, cells outside it keep away from all that its cells could reach,
though they may assign any name. So no notebook has a conflict, and no difference is ever excused.
"""

import collections
import contextlib
import enum
import random
import re
import string
import types
import warnings
from dataclasses import dataclass

import numpy as np

from . import comparing
from .statements import ERRORS, OPERANDS, TOPICS

LIBRARIES = ("numpy", "jax", "nnx", "pandas")
MODES = ("pull", "session", "both")
GENERATORS = ("random", "np.random")
# How often a notebook has each topic. All have containers.
TOPIC_SHARES = {
    "collections": 0.25,
    "classes": 0.35,
    "functions": 0.35,
    "iterators": 0.15,
    "random": 0.15,
    "numpy": 0.4,
    "np.random": 0.15,
    "jax": 0.15,
    "nnx": 0.08,
    "pandas": 0.12,
}
MAX_PATH_DEPTH = 3


class Place(enum.Enum):
    PLAIN = "plain"
    PULL = "--pull"
    SESSION = "--session"
    SESSION_PULL = "--session --pull"
    PULL_ALL = "session.pull()"  # A step with no source.

    @property
    def in_session(self):
        return self in (Place.SESSION, Place.SESSION_PULL)


@dataclass(frozen=True)
class Cell:
    """`raises` names the exception that ends the cell in plain Python, if any."""

    place: Place
    source: str = ""
    raises: str | None = None


@dataclass(frozen=True)
class Notebook:
    """`names` are all that it may bind, and `generators` are the global ones that it seeds."""

    seed: int
    mode: str
    cells: tuple[Cell, ...]
    names: tuple[str, ...]
    generators: tuple[str, ...]

    @property
    def has_session(self):
        return any(cell.place.in_session for cell in self.cells)

    def __str__(self):
        return "\n".join(
            f"# --- {number}: {cell.place.value}\n{cell.source}".rstrip()
            for number, cell in enumerate(self.cells)
        )


def generate(seed, mode=None, libraries=LIBRARIES):
    """The notebook of this seed. One that has a session ends with `session.pull()`.

    Args:
        seed: Also the suffix of its names, so that notebooks can follow each other in one kernel.
        mode: One of `MODES`. By default the seed chooses, and prefers sessions, whose cells are cheap.
        libraries: Those of `LIBRARIES` that it may use.
    """
    chance = random.Random(seed)
    usual_mode = chance.choices(MODES, weights=(1, 3, 1))[0]
    mode = mode or usual_mode
    barred = set(LIBRARIES) - set(libraries)
    if "numpy" in barred:
        barred.add("np.random")
    chosen = [topic for topic, share in TOPIC_SHARES.items() if chance.random() < share]
    writer = _Writer(seed, chance, ["containers", *(topic for topic in chosen if topic not in barred)])
    with own_generators():
        writer.begin()
        for place in _places(chance, mode):
            writer.add_cell(place)
    return Notebook(seed, mode, tuple(writer.cells), tuple(writer.names), tuple(writer.generators))


def execute(source, namespace):
    """Run `source` in plain Python. Returns the name of the exception that it raised, or None."""
    code = compile(source, "<cell>", "exec")
    with warnings.catch_warnings(action="ignore"):
        try:
            exec(code, namespace)
        except Exception as error:
            return type(error).__name__
    return None


@contextlib.contextmanager
def own_generators():
    """Leaves the global generators of this process as they were."""
    python_state, numpy_generator = random.getstate(), np.random.get_bit_generator()
    np.random.set_bit_generator(np.random.MT19937())
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_bit_generator(numpy_generator)


def _places(chance, mode):
    if mode == "pull":
        return [Place.PULL, Place.PLAIN, *chance.choice([[], [Place.PULL], [Place.PULL, Place.PLAIN]])]
    kinds = [Place.PLAIN, Place.SESSION, Place.SESSION_PULL, Place.PULL_ALL]
    places = [chance.choice(kinds[1:3]), *chance.choices(kinds, (4, 3, 2, 1), k=chance.randint(2, 5))]
    if mode == "both":
        places.insert(chance.randint(0, len(places)), Place.PULL)
    return places if places[-1] is Place.PULL_ALL else [*places, Place.PULL_ALL]


class _NoOperand(Exception):
    """The template needs a kind of object that the cell cannot have."""


class _Writer:
    """Writes one notebook, and runs it in `namespace` as it goes."""

    def __init__(self, seed, chance, topics):
        self.seed = seed
        self.chance = chance
        self.topics = [TOPICS[topic] for topic in topics]
        self.generators = [name for name in GENERATORS if name in topics]
        self.variables = [f"{letter}{seed}" for letter in "abcdefghjk"]
        self.capitals = [f"{letter}{seed}" for letter in "ABC"]
        self.names = [*self.variables, *self.capitals, f"i{seed}"]
        self.namespace = {"__name__": "__main__"}
        self.cells = []
        self.read_as_globals = set()
        self.iterated = []
        self.attribute_dicts = []
        # What the session may have changed since the last pull. Global generators count as names.
        self.stale_names = set()
        self.stale_objects = {}

    def begin(self):
        lines = [topic.imports for topic in self.topics if topic.imports]
        lines += [f"{name}.seed({self.seed})" for name in self.generators]
        assert execute("\n".join(lines), self.namespace) is None
        templates = [topic.makers for topic in self.topics for _ in range(2)]
        templates += [self._templates() for _ in range(3)]
        self._write(Place.PLAIN, templates, lines)

    def add_cell(self, place):
        was_in_step = not (self.stale_names or self.stale_objects)
        if place is Place.PULL_ALL:
            self.cells.append(Cell(place))
        else:
            templates = [self._templates() for _ in range(self.chance.randint(1, 6))]
            if self.chance.random() < 0.12:
                templates.append(ERRORS)
            self._write(place, templates, [])
        if place is Place.PULL_ALL or (place is Place.SESSION_PULL and was_in_step):
            self.stale_names.clear()
            self.stale_objects.clear()

    def _templates(self):
        topic = self.chance.choice(self.topics)
        return topic.makers if self.chance.random() < 0.15 else topic.uses

    def _write(self, place, choices, lines):
        """Add a cell with one statement from each list of templates in `choices`."""
        raised = None
        for templates in choices:
            source, assigned = self._statement(place, templates)
            lines.append(source)
            if place.in_session:
                self._mark_stale(source)
            raised = execute(source, self.namespace)
            if place.in_session:
                self._mark_stale(source)
            if raised:
                lines.append(f"{self.chance.choice(self.variables)} = 'never'")
                break
            if not place.in_session:
                self.stale_names -= assigned
        self.cells.append(Cell(place, "\n".join(lines), raised))

    def _statement(self, place, templates):
        """Its source, and the names that it assigns."""
        usable = [name for name in self.names if name in self.namespace]
        if not place.in_session:
            usable = [name for name in usable if not self._is_stale(name)]
        paths = [path for name in usable for path in _paths(name, self.namespace[name], MAX_PATH_DEPTH)]
        for text in self.chance.sample(templates, len(templates)):
            if not place.in_session and _generators_in(text) & self.stale_names:
                continue
            if text.startswith("def $new") and place is not Place.PLAIN:
                text += "\nassert callable($new)"  # A job that uses none of its functions is refused.
            template = string.Template(text)
            with contextlib.suppress(_NoOperand):
                filled = {word: self._fill(word, paths) for word in template.get_identifiers()}
                assigned = {name for word, name in filled.items() if word in ("new", "new2", "New", "i")}
                if len(assigned) == len(filled.keys() & {"new", "new2", "New", "i"}):
                    return template.substitute(filled), assigned
        return self._statement(place, TOPICS["containers"].makers)

    def _fill(self, word, paths):
        """The text for one placeholder."""
        chance, kind = self.chance, word.rstrip("2")
        match kind:
            case "new":
                return self._target(self.variables)
            case "New":
                return self._target(self.capitals)
            case "unreached":
                return chance.choice(self.variables)
            case "i":
                return f"i{self.seed}"
            case "n":
                return str(chance.randint(1, 9))
            case "unique":
                return str(chance.getrandbits(24))
            case "key":
                return repr(chance.choice("pqy"))
            case "attr":
                return chance.choice("xyz")
            case "value" if not paths or chance.random() < 0.35:
                return chance.choice(["0", "2.5", "'text'", "[]", "[1]", "{}", "(1, 2)"])
            case "value":
                return self._operand("any", paths)
        return self._operand(kind, paths)

    def _target(self, names):
        """Mostly a free name, so that few objects are lost before they are compared."""
        free = [name for name in names if name not in self.namespace]
        return self.chance.choice(free if free and self.chance.random() < 0.75 else names)

    def _operand(self, kind, paths):
        fitting = [(text, value) for text, value in paths if self._fits(kind, text, value)]
        if not fitting:
            raise _NoOperand
        if kind == "any":
            fitting += 3 * [(text, value) for text, value in fitting if comparing.has_identity(value)]
        text, value = self.chance.choice(fitting)
        if kind.startswith("global_"):
            self.read_as_globals.add(text)
        elif kind == "iterated":
            self.iterated.append(value)
        elif kind == "object_with_dict":
            self.attribute_dicts.append(vars(value))
        return text

    def _fits(self, kind, text, value):
        if kind.startswith(("name_", "global_")):
            return text in self.variables and OPERANDS[kind.partition("_")[2]](value)
        match kind:
            case "deletable":
                return text in self.names and text not in self.read_as_globals
            case "iterated":
                return OPERANDS["sequence"](value)
            case "shrinkable":  # Python cannot restore an iterator that is past the end of its list.
                return OPERANDS["filled_list"](value) and all(value is not each for each in self.iterated)
            case "keyed":  # An object's attributes are strings.
                return isinstance(value, dict) and all(value is not each for each in self.attribute_dicts)
        return OPERANDS[kind](value)

    def _mark_stale(self, source):
        names, objects = self._reach(set(re.findall(r"\w+", source)) & set(self.names))
        self.stale_names |= names | _generators_in(source)
        self.stale_objects |= objects

    def _is_stale(self, name):
        names, objects = self._reach({name})
        return bool(names & self.stale_names or objects.keys() & self.stale_objects.keys())

    def _reach(self, names):
        """The names, and the objects by their addresses, that code which mentions `names` can change."""
        names, objects = set(names), {}
        waiting = [self.namespace.get(name) for name in names]
        while waiting:
            value = waiting.pop()
            if id(value) in objects:
                continue
            if comparing.has_identity(value):
                objects[id(value)] = value
            waiting += [part for _, part in comparing.parts(value)]
            if isinstance(value, np.ndarray):
                waiting.append(value.base)
            for name in comparing.globals_of(value, self.names):
                names.add(name)
                waiting.append(self.namespace.get(name))
        return names, objects


def _generators_in(source):
    return set(re.findall(r"(?<![\w.$])(random|np\.random)\.[a-z]", source))


def _paths(text, value, depth):
    """Expressions for `value` and what it holds, each with its object."""
    yield text, value
    if depth == 0:
        return
    if isinstance(value, list | tuple | collections.deque):
        steps = [(f"[{index}]", item) for index, item in enumerate(value)][:4]
    elif isinstance(value, dict):
        steps = [(f"[{key!r}]", item) for key, item in value.items() if isinstance(key, str)]
    elif isinstance(value, types.SimpleNamespace) or comparing.is_users(type(value)):
        attributes = [name for name in ("x", "y", "z", "kernel", "inner") if hasattr(value, name)]
        steps = [(f".{name}", getattr(value, name)) for name in attributes]
    elif comparing.is_a(value, "flax.nnx", "Module"):
        steps = [(".kernel", value.kernel)]
    else:
        steps = []
    for step, part in steps:
        yield from _paths(text + step, part, depth - 1)
