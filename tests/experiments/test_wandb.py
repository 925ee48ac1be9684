"""`--track wandb`, with the real client: offline, and in a network of its own."""

import json
import os
import subprocess
import sys

from wandb.proto import wandb_internal_pb2

PROGRAM = """
import fcntl, pathlib, socket, struct, time, jax, jaxtrain_nb as jt

fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # As `ip link set lo up`.

def train(rate):
    again = pathlib.Path("crashed").exists()
    for step in range(3, 6) if again else range(5):
        jt.report(step, loss=step + 0.5 * again + 10 * jax.process_index())
    while not again:
        time.sleep(0.05)
        assert not pathlib.Path("crashed").exists()

job = jt.submit(train, (0.25,), nodes=2, retries=1, track="wandb:lab", name="for-wandb")
while not (job.state().step == 4 and list(pathlib.Path().glob("wandb/offline-run-*"))):
    time.sleep(0.05)
time.sleep(2)
pathlib.Path("crashed").touch()
job.wait()
"""


def records_in(file):
    """A run's file is a LevelDB log after a header of seven bytes. This one is less than a block long."""
    content, at = file.read_bytes(), 7
    while at < len(content):
        size = int.from_bytes(content[at + 4 : at + 6], "little")
        yield wandb_internal_pb2.Record.FromString(content[at + 7 : at + 7 + size])
        at += 7 + size


def test_all_ranks_and_attempts_are_one_run(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    environment |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    alone = ["unshare", "--map-root-user", "--net"]
    done = subprocess.run(
        [*alone, sys.executable, "train.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, "could not be written" in done.stderr) == (0, False), done.stderr
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    records, series = list(records_in(file)), {}
    for record in (each for each in records if each.HasField("history")):
        row = {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for name in row.keys() & {"loss", "rank-1/loss"}:
            series.setdefault(name, []).append((row["step"], row[name]))
    counted = [(0, 0), (1, 1), (2, 2), (3, 3.5), (4, 4.5), (5, 5.5)]
    assert series == {"loss": counted, "rank-1/loss": [(step, value + 10) for step, value in counted]}
    run = next(each.run for each in records if each.HasField("run"))
    assert (run.display_name, run.project) == ("for-wandb", "lab")
    assert {item.key: item.value_json for item in run.config.update}["rate"] == "0.25"
