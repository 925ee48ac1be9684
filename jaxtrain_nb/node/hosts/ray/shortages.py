"""Says what a Ray cluster lacks for a job. Resources are Ray's: a dict such as `{"CPU": 2}`."""

from collections.abc import Mapping, Sequence

from ....protocol.wording import plural, size_text

Resources = Mapping[str, float]


def _amount(name: str, count: float) -> str:
    return f"{size_text(count)} of memory" if name == "memory" else f"{count:g} {name}"


def shortage(workers: int, each: Resources, nodes: Sequence[Resources], free: Resources) -> str:
    """Why `workers` that need `each` cannot be placed on `nodes`, which together have `free` left."""
    start = "Waiting for the Ray cluster:"
    grow = "Ask for less, unless the cluster will grow."
    for name, count in each.items():
        largest = max((node.get(name, 0) for node in nodes), default=0)
        if largest < count:
            need = f"each worker needs {_amount(name, count)}"
            return f"{start} {need}, and the largest node has {_amount(name, largest)}. {grow}"
    needs = {name: f"the job needs {_amount(name, workers * count)}" for name, count in each.items()}
    totals = {name: sum(node.get(name, 0) for node in nodes) for name in each}
    for name, count in each.items():
        if totals[name] < workers * count:
            return f"{start} {needs[name]}, and the cluster has {_amount(name, totals[name])}. {grow}"
    for name, count in each.items():
        if free.get(name, 0) < workers * count:
            return f"{start} {needs[name]}, and other work leaves {_amount(name, free.get(name, 0))} free."
    shape = " and ".join(_amount(name, count) for name, count in each.items())
    return f"{start} what is free does not divide into {plural(workers, 'worker')} of {shape}."


def data_starvation(workers: int, each: Resources, nodes: Sequence[Resources]) -> str | None:
    """A warning, if the workers would take every CPU, and so wait for ever for their first batch."""
    total, taken = sum(node.get("CPU", 0) for node in nodes), workers * each.get("CPU", 0)
    if total - taken >= 1:
        return None
    return (
        f"Ray Data needs at least 1 CPU beside the workers, and they take {taken:g} of the cluster's "
        f"{total:g}. No batch will come until the cluster grows. Lower --cpu or --nodes."
    )
