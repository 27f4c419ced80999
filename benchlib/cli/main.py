"""Arguments and exit status. Each command's module is imported only when it is the one asked for."""

import argparse
import importlib
import io
import json
import math
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from benchlib.core.contracts import Refusal
from benchlib.store.files import complaint
from benchlib.store.secrets import shown_error

# Any other command is the `main` of the module with its name.
_SHARED_MODULES = {
    "init": ("specs", "init"),
    "check": ("specs", "check"),
    "schema": ("specs", "schema"),
    "explain": ("run", "main"),
    "report": ("run", "report"),
    "bisect": ("history", "bisect"),
    "list": ("install", "list_components"),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="benchlib",
        description="Benchmarks you can defend: from a YAML spec to a report with intervals.",
        epilog="Exit status: 0 all well; 1 a trial failed or a gate tripped; 2 invalid input, and nothing ran; "
        "3 a gate is undecided.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version")
    parser.set_defaults(
        loaded=(), smoke=False, fresh=False, more=None, is_race=False, quiet=False, called_as="", save=None
    )
    parser.set_defaults(explain=False, explain_seconds=0)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, *shared: argparse.ArgumentParser) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, parents=shared)

    specs = argparse.ArgumentParser(add_help=False)
    specs.add_argument("specs", nargs="*", type=Path, metavar="SPEC", help="spec files or folders (default: specs/)")
    specs.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a key of the specs")
    work = argparse.ArgumentParser(add_help=False)
    work.add_argument("-d", "--directory", type=Path, default=Path(), metavar="DIR", help="where results go")
    work.add_argument("--smoke", action="store_true", help="a few seconds per configuration, to see that it works")
    work.add_argument(
        "--profile", type=Path, metavar="DIR", help="a cluster's Snakemake profile, with its targets.yaml"
    )
    fresh = argparse.ArgumentParser(add_help=False)
    _add_more(fresh_or_more := fresh.add_mutually_exclusive_group())
    fresh_or_more.add_argument("--fresh", action="store_true", help="reuse no stored trial")
    answers = argparse.ArgumentParser(add_help=False)
    answers.add_argument(
        "--json", dest="answers", action="store_const", const=[], help="print one JSON object, and the rest on stderr"
    )
    form = argparse.ArgumentParser(add_help=False)
    forms = ["svg", "png", "pdf", "csv", "markdown", "latex"]
    of_others = ["bencher", "github-action-benchmark", "dawnbench", "mllog"]
    form.add_argument("format", choices=[*forms, *of_others], type=str.lower)

    init = command("init", "write a starter spec and a Snakefile")
    init.add_argument("directory", nargs="?", type=Path, default=Path(), metavar="DIR")
    init.add_argument("--slurm", action="store_true", help="also write profiles/slurm")
    init.add_argument("--cluster", action="store_true", help="also write profiles/generic, for PBS, LSF and SGE")
    doctor = command("doctor", "check this machine before a long run")
    doctor.add_argument("-d", "--directory", type=Path, default=Path(), metavar="DIR", help="where results would go")
    doctor.add_argument("--verify", action="store_true", help="also prove the clocks and checks on known answers")
    doctor.add_argument("--target", metavar="DEVICE", help="the device that --verify proves (default: cpu)")
    command("check", "validate specs and report every error", specs)
    command("plan", "show what would run, and why", specs, work, fresh).add_argument("--json", action="store_true")
    run = command(
        "run", "measure, and write the report; arguments after -- go to Snakemake", specs, work, fresh, answers
    )
    _add_explaining(run)
    summary = "measure as `run` does, and then say where the difference lies, with intervals"
    _add_explaining(command("explain", summary, specs, work, fresh, answers), is_asked=True)
    # For the Python API.
    run.add_argument("--is-race", action="store_true", help=argparse.SUPPRESS)
    run.add_argument("--quiet", action="store_true", help=argparse.SUPPRESS)
    run.add_argument("--called-as", help=argparse.SUPPRESS)
    report = command("report", "write the report of the last run or race")
    report.add_argument("-d", "--directory", type=Path, default=Path(), metavar="DIR", help="where its results are")
    _add_racing(command("race", "compare commands with no spec; the first is the baseline", answers))
    _add_gating(command("gate", "fail if the working tree is slower than its fork point, with no spec", fresh, answers))
    _add_speeding_up(command("speedup", "find edits that make a training script faster; it follows --", answers))
    history = _following(command("history", "measure a range of commits, and name the steps that are real", answers))
    history.add_argument("range", metavar="RANGE", help="OLD..NEW with both ends, or one name for all up to it")
    history.add_argument("--commits", type=int, metavar="N", help="sample evenly beyond so many (default: 64)")
    bisect = _following(command("bisect", "find the commit that made it slower", answers))
    bisect.add_argument("good", metavar="GOOD", help="an older commit, which is fast")
    bisect.add_argument("bad", metavar="BAD", help="a newer commit, which is slow, or working-tree")
    _add_comparing(command("compare", "set two folders' results against each other, unpaired"))
    command("list", "show kinds and components with their options")
    install = command("install", "install loaders and frameworks, each in an environment of its own")
    install.add_argument("names", nargs="*", metavar="NAME")
    install.add_argument("--all", action="store_true", help="every built-in loader")
    install.add_argument("--force", action="store_true", help="also those that are available, with the newest version")
    export = command(
        "export", "write a spec's charts, its table, or the files that other tools read", form, specs, work
    )
    export.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="where the files go")
    export.add_argument("--author", default="benchlib", help="the submitter that the files name")
    entries = command("import", "put DAWNBench entries on the report's leaderboards")
    entries.add_argument("format", choices=["dawnbench"], type=str.lower)
    entries.add_argument("folder", type=Path, metavar="FOLDER", help="holds TASK/train/ and TASK/inference/")
    entries.add_argument("-d", "--directory", type=Path, default=Path(), metavar="DIR", help="where results go")
    schema = command("schema", "print the JSON Schema of a spec, or of the answer that --json prints")
    schema.add_argument("of", nargs="?", choices=["spec", "answer"], default="spec")
    clean = command("clean", "remove converted data and checkouts: all, or those of the given specs", specs, work)
    clean.add_argument("--trials", action="store_true", help="also remove measurements, so that they run again")
    clean.add_argument("-n", "--dry-run", action="store_true", help="only say what would be removed")
    return parser


def _add_more(command: "argparse._ActionsContainer") -> None:
    def seconds(text: str) -> float:
        if not 0 < float(text) < math.inf:
            raise ValueError
        return float(text)

    summary = "keep the stored rounds, and give open verdicts up to so much more time"
    command.add_argument("--more", type=seconds, metavar="SECONDS", help=summary)


def _add_explaining(command: argparse.ArgumentParser, is_asked: bool = False) -> None:
    def seconds(text: str) -> float:
        if not 0 <= float(text) < math.inf:
            raise ValueError
        return float(text)

    if is_asked:
        command.set_defaults(explain=True)
    else:
        command.add_argument("--explain", action="store_true", help="also say where the difference lies")
    summary = "profile each comparison for so long (default: 10)" + "; 0: a tripped gate is not profiled" * (
        not is_asked
    )
    usual = os.environ.get("BENCHLIB_EXPLAIN_SECONDS") or None
    command.add_argument("--explain-seconds", type=seconds, default=usual, metavar="SECONDS", help=summary)


def _add_racing(race: argparse.ArgumentParser) -> None:
    _add_explaining(race)
    race.set_defaults(fresh=True, is_race=True)
    _add_more(race)
    race.add_argument("lines", nargs="+", metavar="COMMAND", help="a command with its arguments, in quotes")
    _add_generating(race)


def _add_gating(gate: argparse.ArgumentParser) -> None:
    _add_explaining(gate)
    gate.usage = "%(prog)s REV [options] -- COMMAND ..."
    gate.add_argument("revision", metavar="REV", help="the branch or commit that your work started from")
    gate.add_argument("line", nargs="*", metavar="COMMAND", help="pytest or asv for their benchmarks, or any program")
    gate.add_argument("--build", metavar="CMD", help="a command, in quotes, that compiles each side")
    gate.add_argument("--whole", action="store_true", help="time a whole run of pytest, for tests with no benchmarks")
    _add_generating(gate)


def _add_generating(command: argparse.ArgumentParser) -> None:
    command.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a key of the spec")
    command.add_argument("-d", "--directory", type=Path, default=Path(), metavar="DIR", help="where results go")
    command.add_argument("--save", type=Path, metavar="FILE", help="also keep the spec, for `benchlib run`")


def _add_speeding_up(speedup: argparse.ArgumentParser) -> None:
    speedup.usage = "benchlib speedup [OPTIONS] -- python SCRIPT [ARGUMENT ...]"
    speedup.set_defaults(fresh=True, error=None)
    speedup.add_argument("--compile", action="store_true", help="also try torch.compile, which takes minutes")
    summary = "for the confirmation, after its first rounds (default: 20)"
    speedup.add_argument("--max-seconds", type=float, default=20, metavar="SECONDS", help=summary)
    speedup.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of `kind: script`")
    speedup.add_argument("-d", "--directory", type=Path, default=Path(), metavar="DIR", help="where results go")


def _following(command: argparse.ArgumentParser) -> argparse.ArgumentParser:
    command.add_argument("spec", type=Path, metavar="SPEC", help="a spec in the repository")
    command.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a key of the spec")
    command.add_argument("-d", "--directory", type=Path, default=Path(), metavar="DIR", help="where results go")
    command.add_argument("--profile", type=Path, metavar="DIR", help="a cluster's Snakemake profile")
    _add_more(command)
    return command


def _add_comparing(compare: argparse.ArgumentParser) -> None:
    for side in ("old", "new"):
        compare.add_argument(side, type=Path, metavar=side.upper(), help="a folder that `benchlib run` wrote")
    compare.add_argument("--format", choices=["table", "markdown", "json"], type=str.lower, default="table")
    for form in ("markdown", "json"):
        compare.add_argument(f"--{form}", dest="format", action="store_const", const=form, help=f"--format {form}")
    verdicts = ["slower", "faster", "equivalent", "inconclusive"]
    compare.add_argument("--fail-if", action="append", default=[], choices=verdicts, type=str.lower, help="exit with 1")
    compare.add_argument("--tolerance", type=float, help="a fraction (default: the new spec's, or 0.02)")
    compare.add_argument("--rule-out", type=float, metavar="FRACTION", help="the regression that a pass rules out")
    compare.add_argument("--watch", action="append", default=[], metavar="METRIC[=lower|higher]", help="judge it too")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata

        print(f"benchlib {metadata.version('benchlib')}")
        parser.exit()


class _BreakablePipe(io.FileIO):
    """A reader that leaves, as `| head` does, must neither end a run nor change a gate's exit status."""

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


def _lenient(stream: TextIO) -> TextIO:
    outlet = io.BufferedWriter(_BreakablePipe(stream.fileno(), "w", closefd=False))
    # A label may not fit the terminal's encoding.
    return io.TextIOWrapper(outlet, stream.encoding, errors="backslashreplace", line_buffering=True)


def main(argv: Sequence[str] | None = None) -> int:
    if sys.stdout is sys.__stdout__ and sys.stdout and sys.stderr:
        sys.stdout, sys.stderr = _lenient(sys.stdout), _lenient(sys.stderr)
    words = list(sys.argv[1:] if argv is None else argv)
    split = words.index("--") if "--" in words and words[0] in ("run", "gate", "speedup") else len(words)
    arguments = _parser().parse_args(words[:split])
    arguments.words, arguments.rest = words[:split], words[split + 1 :]
    arguments.snakemake = arguments.rest if arguments.command == "run" else []
    if (answers := getattr(arguments, "answers", None)) is None:
        return _carry_out(arguments)[0]
    with redirect_stdout(sys.stderr):
        status, error = _carry_out(arguments)
    if arguments.command == "speedup":  # its answer is no spec's
        found = {"status": status, "error": error or arguments.error, "speedup": next(iter(answers), None)}
        print(json.dumps(found, indent=2), flush=True)
        return status
    if status and not (answers or error):
        error = "the run ended before its answer; its standard error says why"
    print(json.dumps({"status": status, "error": error, "specs": answers}, indent=2), flush=True)
    return status


def _carry_out(arguments: argparse.Namespace) -> tuple[int, str | None]:
    """The exit status, and the error that ended the command."""
    try:
        module, function = _SHARED_MODULES.get(arguments.command, (arguments.command, "main"))
        status: int = getattr(importlib.import_module(f"benchlib.cli.{module}"), function)(arguments)
        sys.stdout.flush()
        return status, None
    except Refusal as refusal:
        status, error = 2, shown_error(refusal)
    except KeyboardInterrupt:
        starts_afresh = arguments.fresh and not arguments.more
        sequel = "starts afresh" if starts_afresh else "carries on from the trials that have finished"
        status, error = 130, f"Interrupted. The same command {sequel}."
    except OSError as fault:
        status, error = 2, complaint(fault)
    print(error, file=sys.stderr)
    return status, error
