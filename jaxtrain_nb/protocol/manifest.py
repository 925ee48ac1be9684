"""The manifest of a bundle: all that a rank needs to know besides the pickled values and the files."""

from typing import Any, TypedDict


class PackedSources(TypedDict, total=False):
    """The code that some pickled values need. Results and snapshots have these keys too.

    Attributes:
        sources: The text of each cell or file, by the name that tracebacks show.
        origins: Where each of those came from.
        submodules: Modules to import, since the code reaches them as attributes.
    """

    sources: dict[str, str]
    origins: dict[str, str]
    submodules: list[str]


class Manifest(PackedSources, total=False):
    """A bundle's `bundle.json`. A key is absent only while it is being made, or in an older format."""

    format: int
    # The job's name, and the notebook's Python and libraries.
    name: str
    python: str
    versions: dict[str, str]
    # The distribution that provides each imported module.
    providers: dict[str, str]

    # The key in `sources` of the cell to run, and the function of it to call.
    cell: str | None
    entry: str | None
    # Whether the cell's annotations are postponed, as by `from __future__ import annotations`.
    lazy: bool
    # Whether the program uses IPython: it has "wanted" it or "needs" it, or is a "plain" cell of a notebook.
    ipython: str
    # Further functions that a backend calls, such as Ray's `datasets`, and those that the cell defines.
    extras: dict[str, str]
    defined: list[str]
    # What the code sees as `__file__`, `__package__`, `sys.argv[1:]` and the start of `sys.path`.
    file: str | None
    package: str | None
    argv: list[str]
    path: list[str]
    # The names in the notebook's folder, by which a job can tell that what it looks for has not travelled.
    stayed_behind: list[str]
    # The files that travel only because the code lists their folder.
    listed: list[str]
    # Whether the program is a file, as under `jaxtrain run`.
    is_script: bool
    # For a job that is run again, the literals that replace its function's arguments.
    overrides: dict[str, str]
    # A sweep's trials: for each, its values' keys, its command line and its arguments as they are shown.
    trials: list[Any]

    # The key and the name of each value, in the order of the pickle. A variable has no key.
    values: list[tuple[str | None, str]]
    # Each array's file in `blobs/`, offset and size.
    blobs: list[tuple[str, int, int]]
    # Why each of these variables could not be sent.
    left_out: dict[str, str]
    # The libraries' settings, and those of `logging`. Format 1 has `generators` instead of `settings`.
    settings: dict[str, Any]
    logging: Any
    generators: dict[str, Any]

    # The notebook's variables that the code names.
    known: list[str]
    # The names that the cell has certainly bound, or deleted, if it runs to its end.
    surely_assigns: list[str]
    surely_deletes: list[str]
    # What keeps the variables in step: see `Outgoing.finish` and `SessionOutgoing.finish`.
    delivery: dict[str, Any]
