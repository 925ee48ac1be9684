"""`jaxtrain run`."""

import json
import signal
import subprocess

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.cli import main
from jaxtrain_nb.client.sweeps import grids

from ..cli.test_cli import PROGRAM
from ..waiting import wait_until

ARGPARSE = """
import argparse, sys, jax, jax.experimental.multihost_utils as together
from model import WIDTH
if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--nodes", type=int)
    parser.add_argument("--token")
    parser.add_argument("rest", nargs="*")
    given = parser.parse_args()
    print("got", given.nodes, given.rest, WIDTH, together.process_allgather(1).sum())
"""
ABSL = """
from absl import app, flags
RATE = flags.DEFINE_float("rate", 1, "")
def main(argv):
    print("got", RATE.value, argv[1:])
    return 3 if RATE.value > 1 else None
app.run(main)
"""
HYDRA = """
import hydra
@hydra.main(version_base=None, config_path="../settings", config_name="main")
def main(config):
    print("got", config.rate, config.extra, hydra.utils.instantiate(config.model))
main()
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(files, *words, status=0):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        code, (out, err) = main(["run", *words]), capsys.readouterr()
        assert code == status, out + err
        return out + err

    return run


def test_argparse_gets_its_arguments_untouched(run):
    files = {"src/train.py": ARGPARSE, "src/model.py": "WIDTH = 7"}
    odd = ["$HOME {x}", "", "–a", "None"]
    said = run(
        files, "--nodes", "2", "src/train.py", "--name=own", "--", "--nodes", "5", "--token=zq", "--", *odd
    )
    assert [line for line in sorted(said.splitlines()) if "got" in line] in (
        [f"[0, 1] got 5 {odd} 7 2"],
        [f"[{n}] got 5 {odd} 7 2" for n in (0, 1)],  # If one rank was late.
    )
    job = jt.attach("own")
    assert (job.arguments["nodes"], job.arguments["token"]) == (5, "<redacted>")
    assert "# ---- src/model.py\nWIDTH = 7" in job.source


def test_absl_and_the_exit_status(run):
    assert "got 0.5 ['left']" in run({"train.py": ABSL}, "train.py", "--", "--rate=0.5", "left")
    assert "called sys.exit(3)" in run({}, "train.py", "--", "--rate", "2", status=3)


def test_hydra_finds_its_files_and_takes_overrides(run, tmp_path):
    files = {
        "src/train.py": HYDRA,
        "src/nets/large.py": "def make(width):\n    return f'large {width}'",
        "settings/main.yaml": "defaults: [{model: small}, _self_]\nrate: 1\napi_key: hidden-away",
        "settings/model/small.yaml": "_target_: builtins.dict",
        "settings/model/large.yaml": "_target_: nets.large.make\nwidth: 9",
    }
    said = run(
        files, "src/train.py", "--name", "hydra", "--sweep", "rate=0.1", "--", "model=large", "+extra=[1,2]"
    )
    (job,) = jt.attach("hydra").jobs
    assert "got 0.1 [1, 2] large 9" in job.logs()
    assert "1 succeeded" in said
    assert "hidden-away" not in job.source
    assert "width: 9" in job.source


SWITCHES = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--release")
parser.add_argument("-a", "--augment", action="store_true")
parser.add_argument("--no-cache", dest="cache", action="store_false")
parser.add_argument("--use-ema", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--stuck", action="store_true", default=True)
"""


def test_a_sweep_gives_a_script_the_text_as_typed(run):
    files = {"train.py": "import sys\nprint(*sys.argv[1:])"}
    run(files, "train.py", "--name", "releases", "--sweep", "release=1.1,1.10")
    jobs = jt.attach("releases").jobs
    assert [list(job.logs()) for job in jobs] == [["--release=1.1"], ["--release=1.10"]]
    assert [job.arguments for job in jobs] == [{"release": "1.1"}, {"release": "1.10"}]
    assert grids.texts_from_option({"x": "'a,b',c,f(1,2),it's"}) == [
        {"x": x} for x in ("a,b", "c", "f(1,2)", "it's")
    ]


def test_a_sweep_drives_flags_that_take_no_value(run):
    script = "from flags import parser\na = parser.parse_args()\nprint(a.augment, a.cache, a.use_ema)"
    files = {"train.py": script, "flags.py": SWITCHES}
    sweep = ["--sweep", "augment=True,False", "--sweep", "cache=false", "--sweep", "use_ema=False"]
    run(files, "train.py", "--name", "switches", *sweep, "--", "-a")
    jobs = jt.attach("switches").jobs
    assert [list(job.logs()) for job in jobs] == [["True False False"], ["False False False"]]
    assert [job.arguments["augment"] for job in jobs] == [True, False]
    assert "takes none" in run({}, "train.py", "--sweep", "augment=some", status=2)
    assert "no flag of the script sets" in run({}, "train.py", "--sweep", "stuck=True,False", status=2)


def test_what_travels(run):
    names = ["helper.py", "plain.yaml", "conf/deep/a.toml", "other/named.json", "other/unnamed.json"]
    private = {"jaxtrain.toml": "", "credentials.json": "", ".hidden.yaml": "", "data.json": "0" * (2 << 20)}
    files = {"train.py": "pass", **dict.fromkeys(names, ""), **private}
    said = run(files, "train.py", "--dry-run", "--", "--config=other/named.json:small")
    listed = said.partition("Would travel")[2].split()
    assert [name for name in files if name in listed] == ["train.py", *names[:-1]]
    assert "Too large to travel without --include: data.json" in said


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_a_file_is_read_as_python_reads_it(run, encoding):
    text = ("# coding: latin-1\r\n" if encoding == "latin-1" else "\r\n") + "raise KeyError('é')\r\n"
    said = run({"my train.py": text.encode(encoding)}, "my train.py", status=1)
    assert "raised KeyError: 'é'" in said
    assert 'my train.py", line 2' in said


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["trian.py"], "Did you mean `train.py`"),
        (["train.py", "lr=0.1"], "lr is not expected here. The script's own arguments go after `--`"),
        (["train.py", "--lr", "0.1"], "The script's own arguments go after `--`"),
        (["train.py", "--arg", "lr=1"], "after `--`"),
        (["train.py", "--sweep", "n=1,2", "--detach"], "nohup"),
        (["broken.py"], "broken.py, line 2 is not Python"),
        (["wide.py"], "not Python in UTF-8"),
        (["some.ipynb"], "is a notebook"),
        (["."], "cannot be read: Is a directory"),
        ([], "required: SCRIPT"),
    ],
)
def test_a_bad_command_starts_nothing(run, empty_home, words, said):
    files = {"train.py": "pass", "broken.py": "pass\nif", "wide.py": "pass".encode("utf-16")}
    assert said in run(files, *words, status=2)
    assert jt.jobs() == []


def test_an_interrupt_cancels_the_job(tmp_path):
    (tmp_path / "sleep.py").write_text("import time\nprint('asleep')\ntime.sleep(600)")
    # A shell's background job, as these tests may be, ignores interrupts.
    command = ["env", "--default-signal=INT", PROGRAM, "run", "sleep.py", "--name", "interrupted-script"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        wait_until(lambda: "asleep" in process.stdout.readline())
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert jt.attach("interrupted-script").status == "cancelled"


def test_detach_leaves_the_job_running(run):
    name = json.loads(run({"late.py": "print('late')"}, "late.py", "--detach", "--json"))["name"]
    assert list(jt.attach(name).wait().logs()) == ["late"]
