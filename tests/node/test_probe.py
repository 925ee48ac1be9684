"""`jaxtrain doctor --probe`, on this machine. `tests/ray/test_two_hosts.py` has it on a cluster."""

import re

import jaxtrain_nb as jt
from jaxtrain_nb.cli import doctor


def probed(**given):
    findings = doctor.examine(given, probe=True)
    return {each.topic.removeprefix("probe: "): each for each in findings}


def test_a_probe_reports_on_real_ranks_and_leaves_nothing(tmp_path):
    before = len(jt.jobs())
    found = probed(storage=str(tmp_path), devices=2)
    assert [each for each in found.values() if not each.ok] == []
    assert re.match(r"Rank 1 on .*: 2 x cpu", found["devices"].message)
    assert re.search(r"[\d.]+ ms for one number.* [\d.]+ [MG]B a second", found["collectives"].message)
    assert found["storage"].message == f"The ranks and this machine share {tmp_path}."
    assert "change first" not in found
    assert (list(tmp_path.iterdir()), len(jt.jobs())) == ([], before)


def test_a_probe_that_cannot_start_says_what_to_change_first():
    found = probed(python="no-such-python")
    assert not found["job"].ok
    assert found["change first"].message.startswith("--python no-such-python is not a program")
