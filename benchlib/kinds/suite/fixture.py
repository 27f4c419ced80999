"""The fixture `benchmark`, as pytest-benchmark and pytest-codspeed define it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pytest

from benchlib.core.tasks import Outcome
from benchlib.kinds.suite.checks import Arguments, why_lazy, why_unfinished
from benchlib.kinds.suite.sampling import CallClock, Session, without_collector

# The name in a record's `observed`, and its values.
_ARGUMENTS, _CHANGED, _KEPT = "its arguments", "changed", "kept"
_RESTORED = "changes its arguments, so benchlib puts them back before each call, off the clock"


class Fixture:
    """With `is_exact`, `pedantic` makes just the calls that it is told to, and the test is run again for more."""

    enabled, disabled = True, False

    def __init__(self, item: Any, session: Session, is_exact: bool, has_collector: bool) -> None:
        self._session, self._is_exact, self._has_collector = session, is_exact, has_collector
        self.name, self.fullname, self.extra_info = item.name, item.nodeid, dict[str, Any]()
        self.group = getattr(item.get_closest_marker("benchmark"), "kwargs", {}).get("group")
        self.params, self.param = (getattr(getattr(item, "callspec", None), name, None) for name in ("params", "id"))
        self.outcome: Outcome | None = None
        # Of one exact call, by the clock and on the CPU.
        self.exact_seconds: tuple[float, float] | None = None
        self.is_pedantic = self._is_used = False

    @property
    def stats(self) -> "_Stats | None":
        seconds = self.outcome.metrics.get("value") if self.outcome else self.exact_seconds and self.exact_seconds[0]
        return _Stats(seconds) if seconds else None

    def __call__(self, target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._use(target)
        call = partial(target, *args, **kwargs) if args or kwargs else target
        arguments = None if self._session.part.earlier_observed.get(_ARGUMENTS) == _KEPT else Arguments(call)
        if arguments:
            call()
        with without_collector(not self._has_collector):
            if arguments and arguments.keep_changed():
                self.outcome = self._session.time_singly(partial(_afresh, arguments, call, self._session.clock))
                self.outcome.caveats.append(_RESTORED)
                self.outcome.observed[_ARGUMENTS] = _CHANGED
                arguments.restore()
            else:
                self.outcome = self._session.time(call)
                self.outcome.observed[_ARGUMENTS] = _KEPT
        # The test's assertions get the result of a call that came after the timed ones.
        return self._checked(call())

    def pedantic(
        self,
        target: Callable[..., Any],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        if min(rounds, iterations, warmup_rounds + 1) < 1 or (setup and iterations > 1):
            raise ValueError("`pedantic` needs a round and an iteration, and takes no more iterations with a `setup`")
        self.is_pedantic, results = True, [None]
        # One call with nothing to prepare it may be all that its function can stand.
        is_exact = self._is_exact or (rounds * iterations + warmup_rounds == 1 and not setup)
        if not (is_exact or setup or teardown):
            return self(target, *args, **kwargs or {})
        self._use(target)

        def one_round(calls: int = 1) -> tuple[float, float]:
            if (made := setup() if setup else None) and (args or kwargs):
                raise TypeError("`pedantic` takes its arguments from `setup`, or from `args` and `kwargs`, not both")
            given, keywords = made or (args, kwargs or {})

            def work() -> None:
                for _ in range(calls):
                    results[0] = target(*given, **keywords)

            results[0] = None  # it is freed off the clock
            with without_collector(not self._has_collector):
                wall, cpu = self._session.clock(work)
            if teardown:
                teardown(*given, **keywords)
            return wall / calls, cpu / calls

        if is_exact:
            times = [one_round(iterations) for _ in range(warmup_rounds + rounds)][warmup_rounds:]
            self.exact_seconds = sum(wall for wall, _ in times) / rounds, sum(cpu for _, cpu in times) / rounds
        else:
            self.outcome = self._session.time_singly(partial(one_round, iterations))
        return self._checked(results[0])

    def weave(self, *_: object, **__: object) -> None:
        pytest.skip("benchlib cannot time a function through `benchmark.weave`")

    patch = weave

    def _use(self, target: Callable[..., Any]) -> None:
        if self._is_used:
            raise RuntimeError("a test can use the fixture `benchmark` only once")
        if why := why_lazy(target):
            pytest.skip(why)
        self._is_used = True

    def _checked(self, result: Any) -> Any:
        if why := why_unfinished(result):
            pytest.skip(why)
        return result


def _afresh(arguments: Arguments, call: Callable[[], object], clock: CallClock) -> tuple[float, float]:
    arguments.restore()
    return clock(call)


class _Stats:
    """For tests that look at their own time. One figure stands for all measures of its centre."""

    def __init__(self, seconds: float) -> None:
        self.mean = self.median = self.min = self.max = seconds
        self.ops, self.stats = 1 / seconds, self

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name, default)
