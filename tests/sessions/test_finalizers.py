"""An object's `__del__` runs once, where the object was made, however often it is copied."""

import pytest

CLASSES = """
import gc, weakref
KERNEL, LOG = os.getpid(), os.path.abspath("finalized")

class Scratch:
    def __init__(self, name):
        self.name, self.uses = name, 0

    def __del__(self):
        with open(LOG, "a") as log:
            print(self.name, "in the kernel" if os.getpid() == KERNEL else "on a rank", file=log)

class Rebuilt(Scratch):
    def __reduce__(self):
        return Rebuilt, (self.name,)
"""
NEW_WORKERS = """
add, both = jax.jit(lambda x: x.sum()), jt.shard(np.arange(2))
float(add(both))
def fail():
    assert jax.process_index() == 0
    float(add(both))
fail()
"""


@pytest.fixture(scope="module", autouse=True)
def _classes(kernel, _session):
    kernel.run(CLASSES)


@pytest.fixture
def finalized(kernel):
    """What has been finalized since the last call."""
    log = kernel.folder / "finalized"

    def take():
        kernel.run("gc.collect()")
        lines = log.read_text().splitlines()
        log.write_text("")
        return lines

    log.write_text("")
    return take


def test_a_job_finalizes_what_it_made_and_not_what_it_was_sent(kernel, finalized):
    kernel.run("sent = [Scratch('sent')]")
    kernel.run("%%jaxtrain\nown = Scratch('own')\nlen(sent)")
    kernel.run("jt.submit(len, args=(sent,)).result()")
    assert finalized() == ["own on a rank"]


def test_a_pull_and_a_result_leave_the_original_alone(kernel, finalized):
    kernel.run("pulled = Scratch('pulled')")
    kernel.run("%%jaxtrain --pull\npulled.uses += 1")
    kernel.run("copy = weakref.ref(jt.submit(lambda: pulled).result())")
    assert finalized() == []
    assert kernel.value("(pulled.uses, copy())") == (1, None)
    kernel.run("del pulled")
    assert finalized() == ["pulled in the kernel"]


def test_having_travelled_does_not_keep_an_object_alive(kernel, ranks, finalized):
    kernel.run("held = {'in': [Scratch('held')]}")
    ranks("len(held)")
    kernel.run("held = None")
    assert finalized() == ["held in the kernel"]


def test_a_change_that_builds_the_object_again_does_not_finalize_it(kernel, finalized):
    kernel.run("rebuilt = Rebuilt('before')")
    kernel.run("%%jaxtrain --pull\nrebuilt.name = 'after'")
    assert kernel.value("rebuilt.name") == "after"
    assert finalized() == []


def test_new_workers_finalize_what_the_session_made_and_not_what_it_was_sent(kernel, ranks, finalized):
    kernel.run("lent = Scratch('lent')")
    ranks("made, before = Scratch('made'), os.getpid()\nlent.uses += 1")
    ranks(NEW_WORKERS, fails=True)
    assert ranks.value("os.getpid() != before, made.name, lent.uses") == (True, "made", 1)
    assert finalized() == []
    ranks("del made, lent")
    ranks("gc.collect()")
    assert finalized() == ["made on a rank"] * 2
