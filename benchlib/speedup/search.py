"""Survey, short tries, proof and confirmation. Only the last, in fresh rounds, says that anything is faster."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from benchlib.core.scripts import (
    FREE,
    HELD,
    NO_CHANGE,
    NUDGED,
    NUDGED_AGAIN,
    SURVEY,
    TRACE,
    Changes,
    Survey,
    Trace,
    changes_text,
    read_changes,
)
from benchlib.core.stats import Estimate
from benchlib.core.tasks import INAPPLICABLE
from benchlib.spec.model import DEFAULT_TOLERANCE
from benchlib.speedup import proof
from benchlib.speedup.candidates import LOADER_CHANGES, PRECISIONS, candidates, family, traced_epoch
from benchlib.speedup.stages import STEP, Stages, Tried, in_rounds
from benchlib.store.files import write_json

# What became of a change. Only the first is advice.
ADVISED, OTHER_NUMBERS, ALONE = "advised", "changes the numbers", "helps only alone"
NO_GAIN, OUTDONE, UNCONFIRMED = "no gain", "outdone", "not confirmed"
REFUSED, INAPPLICABLE_CHANGE, FAILED = "refused", "does not apply", "failed"

# A short try must show this ratio, or confirming it would take longer than it is worth.
_PROMISING = 0.95
_SHORT_TRY = {"timed_steps": 10, "min_seconds": 0.3}
_CONFIRMATION = {"timed_steps": 20, "min_seconds": 0.5}
# A trace goes so far into the second epoch.
_STEPS_BEYOND_EPOCH = 4


@dataclass
class Finding:
    changes: Changes
    fate: str = NO_GAIN
    reason: str = ""
    # Of the short try, which has no interval, and of the fresh rounds.
    tried_ratio: float | None = None
    ratio: Estimate | None = None
    rounds: int = 0
    proof: str = ""
    # For compiling: the step from which it has made up for its start.
    pays_from: int | None = None

    @property
    def text(self) -> str:
        return changes_text(self.changes)


@dataclass
class Search:
    stages: Stages
    # Where the references of the traces go.
    folder: Path
    cores: int
    may_compile: bool
    max_seconds: float
    say: Callable[[str], None]
    findings: list[Finding] = field(default_factory=list)
    # All the advised changes at once, if they are several.
    together: Finding | None = None
    warnings: list[str] = field(default_factory=list)

    def survey_script(self) -> Tried:
        self.say("Running the script for some steps.")
        (self.surveyed,) = self.stages.run("survey", [{"changes": NO_CHANGE}], repeats=1, **_SHORT_TRY)
        if not self.surveyed.failure:
            self.survey = self.surveyed.series(SURVEY, Survey)
            self.step = Estimate(self.surveyed.metrics[STEP])
            self._note_warnings([self.surveyed])
        return self.surveyed

    def find_edits(self) -> None:
        survey, metrics = self.survey, self.surveyed.metrics
        self.findings = list(map(Finding, candidates(survey, metrics, self.cores, self.may_compile)))
        if not self.findings:
            return
        self.stages.shared |= {"split_step": False, "target": survey.device}
        self._may_take_turns = survey.device == "cpu" and not any(loader.workers for loader in survey.loaders)
        promising = self._try_briefly()
        precisions = [finding for finding in promising if family(finding.changes) in PRECISIONS]
        winners = self._proven_winners([finding for finding in promising if finding not in precisions])
        if winners or precisions:
            self._advise(winners, precisions)

    def _try_briefly(self) -> list[Finding]:
        """Gives those that promise a gain, the best first. It also traces the script as it is."""
        self.say(f"Trying {', '.join(finding.text for finding in self.findings)}.")
        touches_loader = any(finding.changes.keys() & LOADER_CHANGES for finding in self.findings)
        epoch = traced_epoch(self.survey, self.step.value) * touches_loader
        self._traced_steps = max(proof.TRACED_STEPS, epoch + _STEPS_BEYOND_EPOCH)
        cells = in_rounds((finding.changes for finding in self.findings), self._may_take_turns)
        traces = [
            {"changes": NO_CHANGE, "turns": False, "trace": mode, "timed_steps": self._traced_steps}
            for mode in (FREE, HELD)
        ]
        compare = {"axis": "changes", "baseline": NO_CHANGE}
        results = self.stages.run("tries", [*cells, *traces], repeats=1, compare=compare, **_SHORT_TRY)
        self._references = {tried.trace: tried for tried in results if tried.trace}
        if not (free := self._references[FREE]).failure and (streams := free.series(TRACE, Trace).repeated_streams):
            sources = " and ".join(streams)
            self.warnings.append(f"the script as it is gives several batches the same random numbers from {sources}")
        self._tries = {tried.changes: tried for tried in results if not tried.trace}
        for finding in self.findings:
            tried = self._tries[finding.text]
            if not self._has_failed(finding, tried) and tried.baseline:
                finding.tried_ratio = _tried_ratio(finding.changes, tried, tried.baseline)
        promising = [finding for finding in self.findings if (finding.tried_ratio or 1) <= _PROMISING]
        return sorted(promising, key=lambda finding: finding.tried_ratio or 1)

    def _has_failed(self, finding: Finding, tried: Tried) -> bool:
        if failure := tried.failure:
            finding.fate = INAPPLICABLE_CHANGE if INAPPLICABLE in failure.reason else FAILED
            finding.reason = failure.reason.rpartition(INAPPLICABLE)[2]
        elif tried.baseline and (failure := tried.baseline.failure):
            finding.fate, finding.reason = FAILED, f"the script itself failed beside it: {failure.reason}"
        return bool(failure)

    def _proven_winners(self, promising: list[Finding]) -> list[Finding]:
        """The best of each family that trains alike."""
        self._proofs: dict[str, proof.Proof] = {}
        self._nudged: list[Tried] = []
        for finding in promising:
            finding.fate = OUTDONE
        if any(family(finding.changes) == "threads" for finding in promising):  # they then are an edit of their own
            promising = [
                each for each in promising if family(each.changes) == "threads" or "threads" not in each.changes
            ]
        while True:
            best = list({family(finding.changes): finding for finding in reversed(_simplest(promising))}.values())
            self._prove([*(finding.changes for finding in best), _joined(best)])
            refused = [finding for finding in best if not self._is_proven(finding)]
            if not refused:
                return sorted(best, key=lambda finding: finding.tried_ratio or 1)
            for culprit in refused:  # only a change that asks for less may yet pass
                for finding in promising:
                    if family(finding.changes) == family(culprit.changes) and _shares_fault(finding, culprit):
                        finding.fate, finding.reason = REFUSED, culprit.reason
            promising = [finding for finding in promising if finding.fate != REFUSED]

    def _is_proven(self, finding: Finding) -> bool:
        is_equal, words = self._proofs[finding.text]
        if is_equal:
            finding.proof = words
        else:
            finding.fate, finding.reason = REFUSED, words
        return is_equal

    def _prove(self, all_changes: list[Changes]) -> None:
        texts = [
            text for text in dict.fromkeys(map(changes_text, all_changes)) if text not in (*self._proofs, NO_CHANGE)
        ]
        if not texts:
            return
        if unproven := _unproven(list(self._references.values())):
            self._proofs |= dict.fromkeys(texts, unproven)
            return
        self.say(f"Checking that it trains the same with {', '.join(texts)}.")
        references = {mode: tried.series(TRACE, Trace) for mode, tried in self._references.items()}
        write_json(file := self.folder / "traces.json", {mode: asdict(trace) for mode, trace in references.items()})
        cells = [{"changes": text, "trace": mode} for text in texts for mode in (FREE, HELD)]
        cells += [] if self._nudged else [{"changes": NO_CHANGE, "trace": mode} for mode in (NUDGED, NUDGED_AGAIN)]
        results = self.stages.run("proof", cells, repeats=1, timed_steps=self._traced_steps, trace_against=str(file))
        self._nudged += [tried for tried in results if tried.changes == NO_CHANGE]
        is_stream = any(loader.is_iterable for loader in self.survey.loaders)
        for text in texts:
            own = {tried.trace: tried for tried in results if tried.changes == text}
            if unproven := _unproven([*self._nudged, *own.values()]):
                self._proofs[text] = unproven
                continue
            nudged = [tried.series(TRACE, Trace) for tried in self._nudged]
            free, held = (own[mode].series(TRACE, Trace) for mode in (FREE, HELD))
            baseline = proof.Baseline(references[FREE], references[HELD], nudged)
            self._proofs[text] = proof.judge(baseline, free, held, is_stream and "workers" in read_changes(text))

    def _advise(self, winners: list[Finding], precisions: list[Finding]) -> None:
        together = Finding(_joined(winners)) if len(winners) > 1 else None
        joined = [together] if together and self._is_proven(together) else []
        self._confirm("confirmation", [*winners, *joined, *precisions])
        for finding in (finding for finding in precisions if finding.fate == ADVISED):
            finding.fate = OTHER_NUMBERS
        advised = sorted((finding for finding in winners if finding.fate == ADVISED), key=_ratio)
        if len(advised) < 2:
            return
        if not together or len(advised) < len(winners):
            self._prove([(together := Finding(_joined(advised))).changes])
            if self._is_proven(together):
                self._confirm("together", [together])
        if together.fate == ADVISED and _ratio(together) <= _ratio(advised[0]) * (1 + DEFAULT_TOLERANCE):
            self.together = together
            return
        for finding in advised[1:]:
            finding.fate, finding.reason = ALONE, together.reason or "together they gain no more than the best alone"

    def _confirm(self, stage: str, findings: list[Finding]) -> None:
        self.say(f"Confirming {', '.join(finding.text for finding in findings)} in fresh rounds.")
        cells = in_rounds((finding.changes for finding in findings), self._may_take_turns)
        keys: dict[str, Any] = {"compare": {"axis": "changes", "baseline": NO_CHANGE, "max_seconds": self.max_seconds}}
        if any("collector" in finding.changes for finding in findings):
            keys["fork_server"] = False  # in a fork it skips the objects of the libraries
        results = self.stages.run(stage, cells, **keys, **_CONFIRMATION)
        self._note_warnings(results)
        by_text = {tried.changes: tried for tried in results}
        self.step = by_text[NO_CHANGE].value or self.step
        for finding in findings:
            if not self._has_failed(finding, tried := by_text[finding.text]):
                finding.ratio, finding.rounds = tried.ratio, len(tried.records)
                finding.fate = ADVISED if tried.verdict == "faster" else UNCONFIRMED
            if "compile" in finding.changes and finding.fate == ADVISED:
                finding.pays_from = self._payback(finding)

    def _payback(self, finding: Finding) -> int | None:
        """Only the first try met an empty cache of compiled code."""
        cold = self._tries.get(changes_text({"compile": 0}))
        if not (cold and cold.baseline):
            return None
        ours, theirs = (
            side.metrics["startup_seconds"] + side.metrics["warmup_seconds"] for side in (cold, cold.baseline)
        )
        return max(round((ours - theirs) / (self.step.value * (1 - _ratio(finding)))), 1)

    def _note_warnings(self, results: list[Tried]) -> None:
        """Those about turns concern a setting that the user has not made."""
        texts = [*self.warnings, *(text for tried in results for text in tried.warnings)]
        self.warnings = [text for text in dict.fromkeys(texts) if "not in turns" not in text]


def _tried_ratio(changes: Changes, tried: Tried, baseline: Tried) -> float:
    """It only chooses what to confirm, so one stall must not hide a gain. A loader's waits are no stalls."""
    ratio = tried.metrics[STEP] / baseline.metrics[STEP]
    ours, theirs = (median(side.series(STEP, list[float])) for side in (tried, baseline))
    return ratio if changes.keys() & LOADER_CHANGES else min(ratio, ours / theirs)


def _simplest(promising: list[Finding]) -> list[Finding]:
    """The best first, where a further edit has to earn its place."""
    return sorted(promising, key=lambda finding: (finding.tried_ratio or 1) / _PROMISING ** len(finding.changes))


def _shares_fault(finding: Finding, culprit: Finding) -> bool:
    return finding.changes.keys() >= culprit.changes.keys()


def _unproven(traced: list[Tried]) -> proof.Proof | None:
    failure = next((tried.failure for tried in traced if tried.failure), None)
    return (
        proof.Proof(False, f"nothing could be proven, since a traced run failed: {failure.reason}") if failure else None
    )


def _joined(findings: list[Finding]) -> Changes:
    return {name: value for finding in findings for name, value in finding.changes.items()}


def _ratio(finding: Finding) -> float:
    return finding.ratio.value if finding.ratio else 1
