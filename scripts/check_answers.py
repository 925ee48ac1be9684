"""Compare the gallery's DistilBERT, and its reading of answers, with those of `transformers`.

    python scripts/check_answers.py TORCH_PYTHON [--every N]

TORCH_PYTHON is an interpreter that has torch and transformers 4, whose `question-answering` pipeline is the
reference. Both sides answer XQuAD's 1,190 English questions with the same fine-tuned weights.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import nbformat
import numpy as np

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
MODEL = "distilbert/distilbert-base-cased-distilled-squad"
WINDOW, LOGIT_QUESTIONS, BATCH = 384, 8, 8
LOGIT_TOLERANCE, F1_TOLERANCE = 1e-3, 0.5
REFERENCE = """
import json, sys, torch, transformers
from transformers.data.metrics.squad_metrics import compute_exact, compute_f1
name, path, window, count = sys.argv[1:]
questions = json.load(open(path))
read = transformers.pipeline("question-answering", name, max_seq_len=int(window), max_answer_len=30)
answers = [read(question=each["text"], context=each["passage"])["answer"] for each in questions]
found = {"answers": answers, "tokens": [], "logits": []}
for measure, compute in (("exact match", compute_exact), ("F1", compute_f1)):
    each = [max(compute(right, a) for right in q["answers"]) for q, a in zip(questions, answers)]
    found[measure] = 100 * sum(each) / len(each)
for each in questions[:: len(questions) // int(count)]:
    tokens = read.tokenizer(each["text"], each["passage"], truncation="only_second", max_length=int(window))
    with torch.no_grad():
        output = read.model(torch.tensor([tokens.input_ids]))
    found["tokens"].append(tokens.input_ids)
    found["logits"].append([output.start_logits[0].tolist(), output.end_logits[0].tolist()])
print(f"transformers {transformers.__version__}, torch {torch.__version__}")
json.dump(found, open(path, "w"))
"""


class Ours:
    """The notebook's own model, with the fine-tuned weights."""

    def __init__(self) -> None:
        sys.path.insert(0, str(NOTEBOOKS))
        names: dict[str, Any] = {"__name__": __name__}
        for cell in nbformat.read(NOTEBOOKS / "question_answering.ipynb", as_version=4).cells:
            if {"imports", "distilbert-model"} & set(cell.metadata.get("tags", ())):
                exec(cell.source, names)
        sizes, weights = names["distilbert_weights"].load(MODEL)
        self.squad = names["squad"]
        self._apply = names["partial"](
            names["logits_of"], names["Shape"](**sizes), names["jax"].device_put(weights)
        )

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """Rows of like length go together, with most of their padding cut off."""
        found = np.full((len(rows), 2, rows.shape[1]), -1e9, np.float32)
        lengths = np.count_nonzero(rows, axis=1)
        order = np.argsort(lengths)
        for start in range(0, len(rows), BATCH):
            batch = order[start : start + BATCH]
            length = -(-lengths[batch].max() // 32) * 32
            found[batch, :, :length] = self._apply(rows[batch, :length])
        return found

    def answers(self, questions: list[Any]) -> list[str]:
        windows = self.squad.Windows(questions, MODEL, WINDOW)
        return windows.answers(self.logits(windows.tokens))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("torch_python", metavar="TORCH_PYTHON")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth question")
    arguments = parser.parse_args()
    ours = Ours()
    questions = ours.squad.read("xquad.en.json")[:: arguments.every]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "questions.json")
        path.write_text(json.dumps([*map(asdict, questions)]))
        command = [arguments.torch_python, "-c", REFERENCE, MODEL, path, str(WINDOW), str(LOGIT_QUESTIONS)]
        subprocess.run(command, check=True)
        theirs = json.loads(path.read_text())

    difference, chosen = 0.0, questions[:: len(questions) // LOGIT_QUESTIONS]
    for question, tokens, logits in zip(chosen, theirs["tokens"], theirs["logits"], strict=True):
        row = ours.squad.Windows([question], MODEL, WINDOW).tokens[:1]
        np.testing.assert_array_equal(row[0, : len(tokens)], tokens)
        difference = max(difference, np.abs(ours.logits(row)[0, :, : len(tokens)] - logits).max())
    print(f"The logits of {len(chosen)} questions differ by at most {difference:.1e}")
    print(
        f"Their best scores for the first, as start and end: {np.max(theirs['logits'][0], axis=1).round(4)}"
    )
    answers = ours.answers(questions)
    scores = ours.squad.score(questions, answers)
    same = sum(a == b for a, b in zip(answers, theirs["answers"], strict=True))
    print(f"{same:,} of {len(questions):,} answers are the same")
    for measure, value in scores.items():
        print(f"{measure}: {value:.2f}, and {theirs[measure]:.2f} from transformers")
    if not (difference <= LOGIT_TOLERANCE and abs(scores["F1"] - theirs["F1"]) <= F1_TOLERANCE):
        sys.exit(f"That is more than {LOGIT_TOLERANCE} in the logits, or {F1_TOLERANCE} in F1.")


if __name__ == "__main__":
    main()
