"""The journal and the fold."""

import json
import stat
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtrain_nb as jt
from jaxtrain_nb.history.journal import Journal, Reader
from jaxtrain_nb.history.record import JobRecord, new_id
from jaxtrain_nb.history.state import JobState

from ..records import event_of

RECORD = JobRecord("job", "job-000000", "local", 2, 0.0, retries=1)


def history(rank):
    """Two attempts: steps 0-3, a failure, then steps 2-4."""
    steps = [(1, range(4)), (2, range(2, 5))]
    records = []
    for attempt, numbers in steps:
        ready = {"host": "h", "pid": attempt, "devices": ["cpu"], "versions": {}}
        records += [(attempt, "ready", ready), (attempt, "phase", {"phase": "running"})]
        for step in numbers:
            records.append((attempt, "metrics", {"rows": [[step, step, {"loss": attempt + step / 10}]]}))
            records.append((attempt, "output", {"stream": "stdout", "text": f"{step}\nstep "}))
        if attempt == 1:
            records.append((1, "failure", {"cause": "signal", "message": "died", "consequence": rank == 0}))
    records.append((2, "ended", {"status": "succeeded"}))
    return [
        event_of(f"r{rank}", seq, kind, seq + rank / 2, rank, attempt, data)
        for seq, (attempt, kind, data) in enumerate(records)
    ]


EVENTS = history(0) + history(1)


def seen(events):
    state = JobState(RECORD)
    for event in events:
        state.apply(event)
    series = {rank: vars(each) for rank, each in state.series("loss").items()}
    return (state.status, state.step, state.failures, state.log_tail(), state.latest(), state.started, series)


def test_the_fold_tells_the_story():
    status, step, failures, lines, latest, *_ = seen(EVENTS)
    assert (status, step, latest) == ("succeeded", 4, {"loss": 2.4})
    assert [(each.headline, each.consequence) for each in failures] == [
        ("Rank 1 died", False),
        ("Rank 0 died", True),
    ]
    assert [line.text for line in lines if line.rank == 0] == [
        "0",
        *(f"step {n}" for n in (1, 2, 3, 2, 3, 4)),
    ]


@given(st.lists(st.sampled_from(EVENTS)).flatmap(lambda repeats: st.permutations(EVENTS + repeats)))
def test_the_fold_ignores_repeats_and_order(events):
    assert seen(events) == seen(EVENTS)


@pytest.mark.parametrize("cause", ["deleted", "evicted", "node"])
@pytest.mark.parametrize("noticed", [0.5, 1.5, 9])
@pytest.mark.parametrize("leaving", [True, False])
def test_a_pods_removal_explains_its_sigterm_however_late_it_is_seen(cause, noticed, leaving):
    state = JobState(RECORD)
    state.apply(
        event_of("r1", 0, "failure", 1, 1, 1, {"cause": "preempted", "message": "", "leaving": leaving})
    )
    state.apply(event_of("r0", 0, "failure", 2, 0, 1, {"cause": "exception", "message": ""}))
    state.apply(event_of("backend", 0, "failure", noticed, 1, 1, {"cause": cause, "message": ""}))
    if leaving:
        expected = [(cause, False), ("exception", False), ("preempted", True)]
    else:  # Only the worker got the signal, so it was not the cluster's.
        times = {"preempted": 1, "exception": 2, cause: noticed}
        expected = [(each, False) for each in sorted(times, key=times.get)]
    assert [(each.cause, each.consequence) for each in state.failures] == expected


@pytest.mark.parametrize("noticed", [0.5, 2.5, 9])
def test_a_suspension_explains_the_leaving_of_every_rank_however_late_it_is_seen(noticed):
    state = JobState(RECORD)
    state.apply(event_of("r1", 0, "failure", 1, 1, 1, {"cause": "preempted", "message": "", "leaving": True}))
    state.apply(event_of("r0", 0, "failure", 2, 0, 1, {"cause": "lost", "message": ""}))
    state.apply(event_of("r0", 1, "failure", 20, 0, 2, {"cause": "lost", "message": ""}))
    state.apply(event_of("backend", 0, "failure", noticed, None, 1, {"cause": "suspended", "message": ""}))
    assert [(each.attempt, each.cause, each.consequence) for each in state.failures] == [
        (1, "suspended", False),
        (1, "preempted", True),
        (2, "lost", False),
    ]


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 20), st.floats(0, 1)), max_size=6))
def test_reads_that_overlap_and_writes_that_are_cut_lose_and_repeat_nothing(cuts):
    with Journal.create(replace(RECORD, id=new_id("job"))) as journal:
        reader, read = Reader(journal), []
        for rank, count, share in cuts:
            journal.append(history(rank)[:count])
            if upcoming := history(rank)[journal.next_seq(f"r{rank}") :][:1]:
                line = upcoming[0].encode()
                with journal.stream(f"r{rank}").open("ab") as file:  # A writer is killed in mid-line.
                    file.write(line[: int(share * (len(line) - 1))])
            read += reader.read()
        Journal.find(journal.record.name).append(EVENTS)
        read += reader.read()
    journal.remove()
    assert sorted(read, key=lambda event: (event.source, event.seq)) == EVENTS


def test_lost_records_show_as_a_gap(empty_home):
    with Journal.create(RECORD) as journal:
        journal.append(history(0)[:4] + history(0)[7:] + history(1))
    job = jt.attach("job")
    assert job.status == "succeeded"
    assert "[jaxtrain: 3 records of rank 0 were lost here]" in job.logs(0)


def test_records_are_private_and_names_are_text():
    name = "../é <b>/ $(x)"
    first, second = (jt.submit(lambda n=n: n, name=name) for n in (1, 2))
    assert (first.name, second.name) == (name, f"{name}-2")
    assert [jt.attach(job.name).result() for job in (first, second)] == [1, 2]
    folder = first.feed.journal.folder
    assert (folder.parent.name, stat.S_IMODE(folder.parent.stat().st_mode)) == ("jobs", 0o700)


def test_a_newer_or_damaged_record_does_not_hide_the_others(empty_home):
    for name in ("fine", "newer", "damaged"):
        with Journal.create(replace(RECORD, name=name, id=new_id(name))) as journal:
            journal.append(EVENTS)
    (Journal.find("damaged").folder / "job.json").write_text("{")
    (Journal.find("newer").folder / "job.json").write_text(json.dumps({"format": 2, "name": "newer"}))
    with pytest.warns(UserWarning) as caught:
        assert [job.name for job in jt.jobs()] == ["fine"]
    assert sorted("Upgrade" in str(each.message) for each in caught) == [False, True]


def test_the_cells_of_a_long_session_all_have_ids_of_their_own():
    assert len({new_id("cell") for _ in range(12_000)}) == 12_000


@given(st.permutations(["old pod", "new pod", "backend"]), st.booleans())
def test_a_new_pods_question_stands_though_its_rank_has_failed(order, is_answered):
    lacks = {"key": "k", "names": [], "installed": {}, "markers": {}, "abi": "", "glibc": "", "cached": []}
    old = event_of("old pod", 0, "lacks", 1.0, 0, 1, lacks)
    new = event_of("new pod", 0, "lacks", 3.0, 0, 1, lacks)
    lost = event_of("backend", 0, "failure", 2.0, 0, 1, {"cause": "lost", "message": "was lost"})
    sources = {"old pod": [old], "new pod": [new], "backend": [lost]}
    if is_answered:
        sources["new pod"].append(event_of("new pod", 1, "phase", 4.0, 0, 1, {"phase": "waiting"}))
    state = JobState(RECORD)
    for source in order:
        for event in sources[source]:
            state.apply(event)
    assert not state.awaits_answer(old)
    assert state.awaits_answer(new) is not is_answered
