"""Whether a round's rivals take turns, and measuring them whole where turns prove unsound."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from benchlib.components import registry
from benchlib.core.tasks import PRINTED
from benchlib.core.turns import IN_TURNS, TIMING
from benchlib.measure.cores import current_core
from benchlib.run.turns.handles import ProgramHandle, TrialHandle
from benchlib.run.turns.interleaved import NO_ROOM, InterleavedRound, Measure
from benchlib.store.records import Record, TrialOrder

# Each is a level of nested calls, and holds its memory and a dozen file descriptors.
_MOST_RIVALS = 24
_FEWEST_PROGRAM_TURNS = 2
# A program that runs until a time of day is done after half of its usual time, or less.
_LEAST_SHARE_OF_WHOLE = 0.7
_HELD = re.compile("locked|in use|busy|temporarily unavailable", re.IGNORECASE)


def why_whole(rivals: Sequence[TrialOrder]) -> str | None:
    """All take turns or none, since a turn has costs that must not fall on one side."""
    tasks = [rival.task for rival in rivals if not rival.task.unsupported]
    obstacles = [
        *(task.why_whole for task in tasks),
        "it has no rival in its round" if len(tasks) < 2 else None,
        f"it has more than {_MOST_RIVALS - 1} rivals" if len(tasks) > _MOST_RIVALS else None,
        "a smoke run is too short" if any(task.smoke for task in tasks) else None,
    ]
    return next(filter(None, obstacles), None)


def note_whole(trial: TrialOrder, record: Record, why: str | None) -> Record:
    """It is worth a word where turns were asked for, or were lost to a want of memory."""
    if why and record.status == "ok" and not record.smoke and (trial.task.asks_for_turns or why == NO_ROOM):
        record.warnings.append(f"was timed whole and not in turns, which is less precise, since {why}")
    return record


def measure_in_turns(rivals: Sequence[TrialOrder], measure: Measure, servers: Collection[int]) -> list[Record]:
    core = current_core()  # one core may be slower than another for seconds
    rivals = [replace(rival, task=replace(rival.task, first_core=core)) for rival in rivals]
    is_program = registry.kind(rivals[0].task.kind).trial is None
    records, why = (_programs if is_program else _workers)(rivals, measure, servers)
    return [note_whole(rival, records[rival.facts.name], why) for rival in rivals]


def _workers(rivals: Sequence[TrialOrder], measure: Measure, servers: Collection[int]) -> tuple[dict[str, Record], str]:
    interleaved_round = InterleavedRound(rivals, measure, lambda _, meanwhile: TrialHandle(servers, meanwhile))
    interleaved_round.run()
    is_crowded = any(
        record.status == "oom" and "memory_limit_gb" not in record.reason
        for record in interleaved_round.records.values()
    )
    if is_crowded or (interleaved_round.objection and any(interleaved_round.turns.values())):
        return _whole(rivals, measure), interleaved_round.objection or NO_ROOM
    for record in interleaved_round.records.values() if interleaved_round.had_company else ():
        if record.status == "error" and _HELD.search(record.reason):
            return _whole(rivals, measure), f"a rival failed beside the others ({record.reason})"
        if record.status == "timeout":
            record.reason += "; if a frozen rival held a lock or a port that it needs, set `turns: false`"
    return _marked(interleaved_round), interleaved_round.objection


def _programs(
    rivals: Sequence[TrialOrder], measure: Measure, servers: Collection[int]
) -> tuple[dict[str, Record], str]:
    """They first run whole. That tells how long each takes, and gives the result if their turns prove unsound."""
    whole = _whole(rivals, measure)
    valid = [rival for rival in rivals if whole[rival.facts.name].status == "ok"]
    if len(valid) < 2:
        return whole, "it has no valid rival in its round"
    if any(PRINTED in whole[rival.facts.name].series for rival in valid):
        return whole, "a rival prints figures, and its own clock would go on while it is frozen"
    seconds = {rival.facts.name: whole[rival.facts.name].metrics["seconds"] for rival in valid}
    interleaved_round = InterleavedRound(
        valid, measure, lambda trial, meanwhile: ProgramHandle(servers, meanwhile, seconds[trial.facts.name])
    )
    interleaved_round.run()
    if failed := next((record for record in interleaved_round.records.values() if record.status != "ok"), None):
        return whole, f"a rival failed beside the others ({failed.reason})"
    if interleaved_round.objection or min(interleaved_round.turns.values()) < _FEWEST_PROGRAM_TURNS:
        return (
            whole,
            interleaved_round.objection or "a rival is too short, or always waits for something that would go on",
        )
    if any(
        record.metrics["seconds"] < _LEAST_SHARE_OF_WHOLE * seconds[name]
        for name, record in interleaved_round.records.items()
    ):
        return whole, "a rival took far less time in turns, as if it went by its own clock or shared work with another"
    return whole | _marked(interleaved_round), ""


def _whole(rivals: Sequence[TrialOrder], measure: Measure) -> dict[str, Record]:
    return {rival.facts.name: measure(rival, None) for rival in rivals}


def _marked(interleaved_round: InterleavedRound) -> dict[str, Record]:
    for name, record in interleaved_round.records.items():
        record.observed |= {TIMING: IN_TURNS} if interleaved_round.turns[name] else {}
    return interleaved_round.records
