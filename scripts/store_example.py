"""Store a small job in a folder, as this release does, for later releases' tests to open."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np

import jaxtrain_nb as jt


def train() -> dict[str, object]:
    state = {"weights": next(iter(jt.batches(np.arange(4.0), 4)))}
    for step in range(2):
        print("step", step)
        jt.report(step, loss=1 / (step + 1))
    jt.save(2, state)
    return {**state, "note": "é"}


def main(home: Path) -> None:
    os.environ["JAXTRAIN_HOME"] = str(home)
    job = jt.submit(train, nodes=2, name="stored", storage=home / "checkpoints").wait()
    # What remains is what must stay readable, less the paths of the machine that made it.
    journal = job.feed.journal
    journal.amend(storage="checkpoints", line="--nodes 2 --name stored --storage checkpoints")
    (journal.folder / "launch.json").unlink()
    for marker in home.glob("checkpoints/*/commit_success.txt"):
        marker.write_text(marker.read_text().replace(f"{home}/", ""))
    for cache in ("cache", "runtimes"):
        shutil.rmtree(home / cache)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
