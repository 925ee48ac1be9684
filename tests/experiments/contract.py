"""Scripts, sweeps, profiles and exports, as every backend must have them. A part of `BackendContract`."""

import gzip
import json

from jaxtrain_nb.cli import running
from jaxtrain_nb.options.definitions import checked

from ..waiting import wait_until
from .reading import scalars

SCRIPT = """
import pathlib, sys, time
import jax, numpy as np, jaxtrain_nb as jt
import neighbour

if sys.argv[1:] != ["a=b c", "--mode=trains"]:
    raise ValueError(" ".join(sys.argv[1:]))
scale = int((pathlib.Path(__file__).parent / "conf" / "scale.yaml").read_text())
rows, total = jt.shard(np.ones((4, 4), np.float32)), jax.jit(lambda x: x.sum())
for step in range(100_000):
    if jax.process_index() == 1:
        time.sleep(0.1)
    jt.report(step, total=float(total(rows)) * scale * neighbour.SIGN)
"""


class ExperimentContract:
    def test_a_script_is_swept_profiled_and_exported(self, options, tmp_path):
        (tmp_path / "conf").mkdir()
        for name, text in {"train.py": SCRIPT, "neighbour.py": "SIGN = -1", "conf/scale.yaml": "3"}.items():
            (tmp_path / name).write_text(text)
        given = checked({**options, "nodes": 2, "parallel": 1, "sweep": "mode=fails,trains,never"})
        sweep = running.start(str(tmp_path / "train.py"), ["a=b c"], given)
        try:
            wait_until(lambda: sweep.table()[1]["step"] or sweep.finished, 600)
            failed, trains, never = sweep.table()
            assert "raised ValueError: a=b c --mode=fails" in failed["error"]
            assert (trains["mode"], trains["total"], never["status"]) == ("trains", -48, "waiting")
            job = sweep.jobs[1]
            assert "SIGN = -1" in job.source

            profile = job.profile(1.5)
            assert profile.problems == []
            assert profile.slow_rank == 1
            assert "train.py line 12" in profile.verdict
            traces = [file for file in profile.files if file.name.endswith(".json.gz")]
            assert [bool(json.loads(gzip.decompress(f.read_bytes()))["traceEvents"]) for f in traces] == [
                True
            ] * 2

            sweep.cancel()
            assert sweep.statuses() == ["failed", "cancelled", "cancelled"]
            written = scalars(job.export(f"tensorboard:{tmp_path / 'board'}"))
            assert written["rank-1/total"] == [(row["step"], -48) for row in job.metrics(1)] != []
        finally:
            sweep.delete()
