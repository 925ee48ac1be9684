"""The grammar of `%jaxtrain VERB` and `jaxtrain VERB`."""

import argparse
import difflib
from collections.abc import Sequence
from typing import Any, NoReturn

from ..compat import python_private
from ..options import option_line, values
from ..options.definitions import DEFINITIONS, checked, flag_of
from ..protocol.errors import SubmitError
from ..protocol.version import VERSION

_WHERE = ("backend", "profile", "namespace", "context", "address")
_TAKE_OPTIONS = ("run", "rerun", "resume")
VERBS = {
    "run": "Run a Python file, a module or a job's archive as a job. What follows `--` goes to the file.",
    "rerun": "Run a job again, with the code and values that it had.",
    "jobs": "List jobs and warm nodes.",
    "attach": "Watch a job or a sweep from its start until it ends. An interrupt only stops the watching.",
    "logs": "Print a job's log.",
    "source": "Print the code that a job ran, or how a second job's differs.",
    "profile": "Say where a running job's time goes.",
    "export": "Write a job's metrics to tensorboard:FOLDER, mlflow[:URI] or wandb[:PROJECT].",
    "resume": "Start the waiting trials of a sweep whose kernel has gone, and watch them.",
    "cancel": "Stop jobs, sweeps or warm nodes. Logs and metrics stay.",
    "delete": "Stop jobs and remove every trace of them, except a --storage that was named.",
    "config": "Show the options in force and their sources. In a notebook, options given become defaults.",
    "runtimes": "List Kubeflow's training runtimes.",
    "doctor": "Check the set-up, and say how to fix it.",
    "examples": "Copy the gallery of notebooks into a folder.",
}


class Answered(Exception):
    """Help or the version was printed, and there is nothing to run."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SubmitError(f"{self.prog}: {message}. See `{self.prog} --help`.")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise Answered


def parse(words: Sequence[str], program: str) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The verb with its own arguments, and the checked job options among the words."""
    if words and words[0] in ("on", "off", "debug"):  # The magic takes these itself.
        raise SubmitError(f"`%jaxtrain {words[0]}` is for notebooks.")
    if words and not words[0].startswith("-") and words[0] not in VERBS:
        guesses = difflib.get_close_matches(words[0], VERBS, 1)
        advice = f"Did you mean {guesses[0]}?" if guesses else f"The verbs are {', '.join(VERBS)}."
        raise SubmitError(f"{program} has no verb {words[0]!r}. {advice}")
    if words and words[0].startswith("--") and words[0] not in ("--help", "--version"):
        raise SubmitError(
            f"{program} needs a verb first: {', '.join(VERBS)}. To run a cell, put `%%jaxtrain`, "
            "with two percent signs, on its very first line."
        )
    parser, subparsers = _build(program)
    if words and words[0] in _TAKE_OPTIONS:
        return _parse_with_options(parser, list(words))
    arguments, rest = parser.parse_known_args(words or ["--help"])
    if arguments.verb == "config":
        if slips := [word for word in rest if difflib.get_close_matches(word, ["--reset"], 1, 0.85)]:
            raise SubmitError(f"There is no option {slips[0]}. Did you mean --reset?")
        return arguments, option_line.parse(rest)
    if rest:
        guesses = difflib.get_close_matches(rest[0], python_private.flags_of(subparsers[arguments.verb]), 1)
        advice = f" (did you mean {guesses[0]}?)" if guesses else ""
        subparsers[arguments.verb].error(f"{rest[0].partition('=')[0]} is not expected here{advice}")
    # An unset notebook parameter expands to the word None.
    given = {
        name: value for name, value in vars(arguments).items() if name in DEFINITIONS and value != "None"
    }
    return arguments, checked(given)


def flags(verb: str) -> list[str]:
    """A verb's long options, for tab completion."""
    if verb not in VERBS:
        return []
    own = [flag for flag in python_private.flags_of(_build("jaxtrain")[1][verb]) if flag.startswith("--")]
    return own + ([*map(flag_of, DEFINITIONS)] if verb in ("config", *_TAKE_OPTIONS) else [])


def _parse_with_options(
    parser: argparse.ArgumentParser, words: list[str]
) -> tuple[argparse.Namespace, dict[str, Any]]:
    """`VERB NAME [OPTIONS] [-- ARGS...]`, where the name may also follow the options."""
    end = words.index("--") if "--" in words and words[0] == "run" else len(words)
    own, options, takes_value = words[:1], [], False
    for word in words[1:end]:
        if not takes_value and (word in ("-h", "--help", "--json", "-m") or not word.startswith("-")):
            own.append(word)
        else:
            options.append(word)
        definition = DEFINITIONS.get(word.lstrip("-").replace("-", "_"))
        takes_value = not takes_value and word.startswith("-") and bool(definition and definition.metavar)
    arguments, unexpected = parser.parse_known_args(own)
    arguments.argv = [str(word) for word in words[end + 1 :]]
    advice = " The script's own arguments go after `--`." if words[0] == "run" else ""
    try:
        given = option_line.parse(options)
    except SubmitError as error:
        said, hint, _ = str(error).partition(" For an argument of your function")
        raise SubmitError(said + (advice if hint else "")) from None
    if unexpected:
        raise SubmitError(f"{unexpected[0].partition('=')[0]} is not expected here.{advice}")
    return arguments, given


def _build(program: str) -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = _Parser(program, description="Manage distributed JAX jobs.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"jaxtrain-nb {VERSION}")
    group = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    verbs: dict[str, argparse.ArgumentParser] = {
        verb: group.add_parser(verb, help=text, description=text, allow_abbrev=False)
        for verb, text in VERBS.items()
    }
    for verb in ("attach", "logs", "source", "profile", "export", "resume", "rerun"):
        verbs[verb].add_argument("job", metavar="NAME")
    verbs["run"].add_argument("script", metavar="SCRIPT")
    verbs["run"].add_argument("-m", dest="is_module", action="store_true", help="SCRIPT names a module.")
    verbs["run"].usage = f"{program} run [-m] SCRIPT [OPTIONS] [-- ARGS...]"
    verbs["run"].epilog = "It takes the options of %%jaxtrain, such as --nodes 2."
    for verb in ("resume", "rerun"):
        verbs[
            verb
        ].epilog = "It takes the options of %%jaxtrain. Give --env again: its values are not stored."
    verbs["source"].add_argument("other", metavar="OTHER", nargs="?")
    verbs["profile"].add_argument("--seconds", metavar="DURATION", type=_duration, default=5)
    verbs["export"].add_argument("to", metavar="TO")
    verbs["cancel"].add_argument("names", metavar="NAME", nargs="+")
    verbs["delete"].add_argument("names", metavar="NAME", nargs="*")
    verbs["delete"].add_argument(
        "--older-than", metavar="DURATION", type=_duration, help="Delete your jobs that ended this long ago."
    )
    verbs["delete"].add_argument(
        "--force", action="store_true", help="Remove the record here even if its backend cannot be reached."
    )
    verbs["delete"].add_argument(
        "--dry-run",
        action="store_true",
        default=None,
        help="With --older-than, only name the jobs and the checkpoints that would go.",
    )
    verbs["logs"].add_argument("--rank", metavar="N", type=int, help="One rank's lines, exactly as printed.")
    verbs["logs"].add_argument("-f", "--follow", action="store_true", help="Go on until the job ends.")
    verbs["attach"].add_argument("--detach", action="store_true", default=None, help="Show it and return.")
    verbs["config"].add_argument(
        "--reset", metavar="OPTION", nargs="*", help="Forget these of the notebook's defaults, or all."
    )
    verbs["config"].epilog = "It also takes every option of %%jaxtrain."
    verbs["runtimes"].add_argument("--packages", metavar="RUNTIME", help="List the packages in one runtime.")
    verbs["doctor"].add_argument("--probe", action="store_true", help="Also run a small job on two ranks.")
    verbs["examples"].add_argument("folder", metavar="DIR")
    shared = {"attach": ("out", "view", *_WHERE), "jobs": ("view", *_WHERE), "config": (), "examples": ()}
    shared |= {"doctor": (*_WHERE, "storage", "hosts", "login", "ssh_config", "python", "queue", "image")}
    shared |= dict.fromkeys(_TAKE_OPTIONS, ())
    for verb, subparser in verbs.items():
        for name in shared.get(verb, _WHERE):
            subparser.add_argument(
                flag_of(name), metavar=DEFINITIONS[name].metavar, help=DEFINITIONS[name].help
            )
        subparser.add_argument("--json", action="store_true", help="Print JSON, for scripts.")
    return parser, verbs


def _duration(text: str) -> float:
    try:
        return values.duration(text)
    except ValueError as expected:
        raise argparse.ArgumentTypeError(f"must be {expected}, not {text!r}") from None
