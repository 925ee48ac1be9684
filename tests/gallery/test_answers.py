"""question_answering.ipynb, and the module that cuts, reads and scores its questions."""

import numpy as np
import pytest

import jaxtrain_nb as jt
from scripts import check_answers

from .running import run_notebook

pytestmark = pytest.mark.timeout(3000)
MODEL = "distilbert/distilbert-base-uncased"
# What scripts/check_answers.py prints, from transformers 4.57.6.
TRANSFORMERS_F1, TRANSFORMERS_BEST_SCORES = 81.20, [11.1032, 10.9121]


@pytest.fixture
def squad(gallery):
    try:
        gallery.downloads.hub_file(MODEL, "tokenizer.json")
    except gallery.downloads.DataError as error:
        pytest.skip(str(error))
    return gallery.squad


def test_the_split_is_by_article(gallery, shared):
    train, test = gallery.squad.load("xquad", shared / "data")
    assert (len(train), len(test)) == (899, 291)
    assert not {each.article for each in train} & {each.article for each in test}


@pytest.mark.parametrize("window", [96, 384])
def test_the_labels_are_read_back_as_the_answers(squad, shared, window):
    questions = squad.load("xquad", shared / "data")[1]
    windows = squad.Windows(questions, MODEL, window)
    labelled = windows.labelled()
    places = {row.tobytes(): place for row, place in zip(*labelled.values(), strict=True)}
    logits = np.zeros((len(windows.tokens), 2, window))
    for scores, row in zip(logits, windows.tokens, strict=True):
        if row.tobytes() in places:
            scores[[0, 1], places[row.tobytes()]] = 1
    assert len(windows.tokens) > len(questions)
    # A few answers begin or end inside a word.
    assert squad.score(questions, windows.answers(logits))["exact match"] > 98


def test_a_span_runs_forwards_and_an_empty_passage_has_no_answer(squad):
    windows = squad.Windows([squad.Question("Which?", "red green blue"), squad.Question("?", " ")], MODEL, 24)
    logits = np.zeros((2, 2, 24))
    logits[0, :, 1] = 99  # The question's own word.
    logits[0, :, 4:7] = [[0, 2, 3], [9, 2, 0]]
    logits[0, 0, 4] = -9
    assert windows.answers(logits) == ["green", ""]


def test_the_measures(gallery):
    question = gallery.squad.Question("", "", ("The Denver Broncos!", "Denver"))
    assert gallery.squad.score([question] * 3, ["denver broncos", "broncos won it", "the"]) == pytest.approx(
        {"exact match": 100 / 3, "F1": 100 * (1 + 0.4) / 3}
    )


def test_the_released_reader_scores_as_under_transformers(squad, shared):
    ours, questions = check_answers.Ours(), squad.read("xquad.en.json", shared / "data")
    first = squad.Windows(questions[:1], check_answers.MODEL, check_answers.WINDOW)
    assert ours.logits(first.tokens)[0].max(-1) == pytest.approx(TRANSFORMERS_BEST_SCORES, abs=1e-3)
    assert squad.score(questions, ours.answers(questions))["F1"] == pytest.approx(TRANSFORMERS_F1, abs=0.5)


def test_fine_tuning_teaches_it_to_answer(squad, shared, tmp_path):
    small = {"steps": 60, "window": 64, "save_every": 60, "test_questions": 72, "storage": tmp_path / "saved"}
    run = run_notebook(
        "question_answering", tmp_path, read=["scores", "asked"], data_dir=shared / "data", **small
    )

    assert run["scores"]["after"]["F1"] > run["scores"]["before"]["F1"] + 3
    assert run["scores"]["after"]["exact match"] > run["scores"]["before"]["exact match"]
    assert all(run["asked"].values())
    assert jt.load_checkpoint(tmp_path / "saved")[0] == 60
