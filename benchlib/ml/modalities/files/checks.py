"""Are the delivered arrays those that the source's files give?"""

from functools import cache
from typing import Any

import numpy as np

from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Outcome
from benchlib.ml.modalities import Probes, named_inputs
from benchlib.ml.modalities.files import bundles
from benchlib.ml.modalities.files.alignment import check_alignment
from benchlib.ml.modalities.files.preparation import Builtin, OwnTransform

_CHECKS = {"image": "pixels", "mask": "masks", "audio": "audio", "video": "frames", "own": "content"}
# Of the largest value. Both sides run the same code, so this is only room for sums in another order.
_FLOAT_TOLERANCE = 1e-4
# Enough calls to show a random step that the user's code seldom takes.
_CALLS_TO_SEE_RANDOMNESS = 128


def check_content(probes: Probes, outcome: Outcome) -> None:
    sorts = dict(probes.data.details["parts"])
    expected = cache(lambda sample_id: named_inputs(probes.expected(sample_id).inputs))
    delivered = [(id_, named_inputs(inputs)) for epoch in probes.epochs for id_, (inputs, _) in epoch.items()]
    if isinstance(probes.prepare, OwnTransform) and "mask" in sorts.values():
        check_alignment(probes.prepare, probes.data.probe(0), outcome)
    varying = set() if isinstance(probes.prepare, Builtin) else _varying(probes, expected)
    for name in expected(0):
        sort = "own" if "own" in sorts.values() else sorts.get(name) or next(iter(sorts.values()))
        if name in varying or not delivered:
            why = f"your code gives other `{name}` at each call" if delivered else "no sampled id was delivered"
            outcome.unchecked[_CHECKS[sort]] = why
            continue
        if wrong := [(id_, parts[name]) for id_, parts in delivered if not _same(parts[name], expected(id_)[name])]:
            (sample_id, found), count = wrong[0], f"{len(wrong)} of {len(delivered)} sampled"
            raise Invalid(
                f"wrong {_CHECKS[sort]}: `{name}` differs from its source in {count}; that of id {sample_id}, from "
                f"{bundles.note_in(probes.data.probe(sample_id))}, {_fault(sort, found, expected(sample_id)[name])}"
            )
        outcome.checks.append(_CHECKS[sort])
    outcome.checks = [check for check in dict.fromkeys(outcome.checks) if check not in outcome.unchecked]


def _varying(probes: Probes, expected: Any) -> set[str]:
    ids, names = sorted(probes.data.probe_ids()), set[str]()
    for sample_id in ids * -(-_CALLS_TO_SEE_RANDOMNESS // len(ids)):
        again = named_inputs(probes.expected(sample_id).inputs)
        names |= {name for name in again if not _same(again[name], expected(sample_id)[name])}
        if names == set(again):
            break
    return names


def _same(found: Any, expected: Any) -> bool:
    if found.shape != expected.shape or expected.dtype.kind not in "fc":
        return np.array_equal(found, expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(found, expected, rtol=0, atol=_FLOAT_TOLERANCE * scale, equal_nan=True)


def _fault(sort: str, found: Any, expected: Any) -> str:
    if sort in ("image", "mask", "video") and _same(found[..., ::-1], expected):
        return "is mirrored"
    if sort == "video":
        place = next(place for place in range(len(found)) if not _same(found[place], expected[place]))
        twin = next((other for other in range(len(found)) if _same(found[place], expected[other])), None)
        return f"has {'another picture' if twin is None else f'frame {twin}'} in the place of frame {place}"
    differing = f"differs in {np.mean(found != expected):.1%} of its values"
    return f"{differing}; is it at another rate?" if sort == "audio" else differing
