"""Tab and `--help` on the magic's line, in a real kernel."""

import pytest

from jaxtrain_nb.options import words


@pytest.fixture(scope="module")
def completed(kernel):
    """Gives each line that Tab can make of one."""
    kernel.run("%%jaxtrain --name 'spaced out run'\n1")

    def completed(line):
        reply = kernel.client.complete(line, reply=True, timeout=240)["content"]
        return [line[: reply["cursor_start"]] + match for match in reply["matches"]]

    yield completed
    kernel.run("_job.delete()")


@pytest.mark.parametrize(
    "typed", ["spac", "'spac", '"spaced o', "'spaced ", r"spaced\ ou", "'spaced out run"]
)
def test_a_name_with_spaces_is_completed_to_one_word(completed, typed):
    (line,) = completed(f"%jaxtrain attach {typed}")
    assert list(words.split(line, str)) == ["%jaxtrain", "attach", "spaced out run"]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("%jaxtrain o", {"%jaxtrain on", "%jaxtrain off"}),
        ("%jaxtrain deb", {"%jaxtrain debug"}),
        ("%jaxtrain debug --", {"%jaxtrain debug --rank", "%jaxtrain debug --session"}),
        ("%jaxtrain on --nodes 2 --backend sl", {"%jaxtrain on --nodes 2 --backend slurm"}),
        ("%%jaxtrain --backend=sl", {"%%jaxtrain --backend=slurm"}),
        ("%jaxtrain rerun spac", {"%jaxtrain rerun 'spaced out run'"}),
    ],
)
def test_verbs_and_their_options_are_completed(completed, typed, expected):
    assert set(completed(typed)) == expected


@pytest.mark.parametrize(
    "cell", ["%%jaxtrain --help", "%%jaxtrain --nodes 2 -h\n1 / 0", "%jaxtrain --help", "%jaxtrain on --help"]
)
def test_help_lists_the_options_and_the_verbs(kernel, cell):
    shown = kernel.run(cell).text
    assert "--nodes" in shown
    assert "%jaxtrain debug" in shown
