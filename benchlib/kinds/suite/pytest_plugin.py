"""Running a pytest suite. This plug-in takes the place of pytest-benchmark and pytest-codspeed, installed or not."""

import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from benchlib.core.contracts import Failure, Invalid, Unsupported
from benchlib.core.tasks import Outcome
from benchlib.kinds.suite.checks import version_of
from benchlib.kinds.suite.fixture import Fixture
from benchlib.kinds.suite.sampling import Session, without_collector

_NAMES = ("benchmark", "codspeed_benchmark")
_REPLACED = ("benchmark", "codspeed", "pytest_cov")
# Their options that take no value. A conftest.py may ask for these.
_FLAGS = (
    *(f"--benchmark-{flag}" for flag in ("only", "skip", "enable", "disable", "disable-gc", "autosave", "save-data")),
    *("--benchmark-verbose", "--benchmark-quiet", "--codspeed"),
    *("--no-cov", "--no-cov-on-fail", "--cov-append", "--cov-branch", "--cov-reset"),
)
_OPTION = re.compile(r"--(benchmark-|codspeed-|cov\b)")
_OWN_FOLDER = re.compile(r"(\w*_)?(bench(es|marks?|marking)?|tests?|perf(ormance)?)")
# The name in a record's `observed`, and its value for a test that cannot stand more calls than it asks for.
_CALLS, _EXACT = "its calls", "as `pedantic` says"


def run_suite(session: Session, arguments: list[str]) -> list[str]:
    """Gives the names of the benchmarks that it collected."""
    plugin, blocked = _Plugin(session), (f"-pno:{name}" for name in _REPLACED)
    own = ["-o", f"cache_dir={session.folder / 'cache'}", "-o", "required_plugins="]
    sys.argv = ["pytest", *arguments]
    status = pytest.main([*blocked, *own, *arguments], [plugin])
    if plugin.items is None:
        raise Failure(plugin.fault or f"pytest ended with status {int(status)} before it ran a test; see the log")
    return list(plugin.items)


class _Plugin:
    def __init__(self, session: Session) -> None:
        self._session, self._here = session, Path.cwd()
        self._wanted = {os.path.normpath(self._here / part.name.partition("::")[0]) for part in session.parts}
        self.items: dict[str, Any] | None = None
        self.fault = ""

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        for flag in _FLAGS:
            parser.addoption(flag, action="store_true")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config, args: list[str]) -> Iterator[None]:
        """`args` hold the project's `addopts` too."""
        kept, is_value = [], False
        for word in args:
            is_replaced = bool(_OPTION.match(word)) and word not in _FLAGS
            kept += [] if is_replaced or (is_value and not word.startswith("-")) else [word]
            is_value = is_replaced and "=" not in word
        args[:] = kept + ["-n0"] * early_config.pluginmanager.hasplugin("xdist")
        self._note_fault((yield))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Iterator[None]:
        option = config.option
        option.benchmark_skip = option.benchmark_disable = False
        option.xmlpath = option.htmlpath = None  # these reports would be written among the user's files
        for marker in (*_NAMES, "no_cover"):
            config.addinivalue_line("markers", f"{marker}: known to benchlib")
        self._note_fault((yield))

    def _note_fault(self, result: Any) -> None:
        if result.excinfo:
            self.fault = f"pytest cannot start: {result.excinfo[1]}"

    def pytest_plugin_registered(self, plugin: object, manager: pytest.PytestPluginManager) -> None:
        """pytest would refuse a conftest.py that has hooks for a plug-in which is not there."""
        for caller in manager.get_hookcallers(plugin) or ():
            for hook in caller.get_hookimpls() if caller.name.startswith("pytest_benchmark_") else ():
                hook.optionalhook = True  # type: ignore[misc]

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Files whose benchmarks have all left the rounds are not imported."""
        is_other = collection_path.suffix == ".py" and str(collection_path) not in self._wanted
        return True if self._wanted and is_other and collection_path.name != "__init__.py" else None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.fault = self.fault or f"pytest cannot collect {report.nodeid}: {_cause(report)}"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Iterator[None]:
        self._note_fault((yield))

    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> Fixture:
        item, option = request.node, request.config.option
        marked = getattr(item.get_closest_marker("benchmark"), "kwargs", {})
        is_codspeed = option.codspeed or "codspeed_benchmark" in item.fixturenames
        has_collector = not (is_codspeed or marked.get("disable_gc", option.benchmark_disable_gc))
        self._fixture: Fixture | None = Fixture(item, self._session, self._is_exact, has_collector)
        return self._fixture

    @pytest.fixture
    def codspeed_benchmark(self, benchmark: Fixture) -> Fixture:
        return benchmark

    @pytest.fixture
    def benchmark_weave(self, benchmark: Fixture) -> Any:
        return benchmark.weave

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if self.fault:
            return True
        items = {self._name(item): item for item in session.items if _has_fixture(item) or _has_marker(item)}
        due = [(part, items[part.name]) for part in self._session.parts if part.name in items]
        for (part, item), (_, following) in zip(due, [*due[1:], (None, None)], strict=False):
            self._session.run(part, partial(self._measure, item, following), partial(self._version, item))
        self.items = items
        return True

    def _name(self, item: pytest.Item) -> str:
        """From the working folder, since pytest's root may lie elsewhere for each side."""
        return "::".join([os.path.relpath(item.path, self._here), *item.nodeid.split("::", 1)[1:]])

    def _version(self, item: Any) -> str:
        definitions = getattr(item, "_fixtureinfo", None) and item._fixtureinfo.name2fixturedefs.values()
        fixtures = [definition.func for overriding in definitions or () for definition in overriding]
        params = getattr(getattr(item, "callspec", None), "params", {})
        # Where its name or a number tells each parameter, one more in the list leaves it as it was.
        are_told = all(isinstance(value, int | float) or _text(value) in item.name for value in params.values())
        told = sorted((name, _text(value)) for name, value in params.items()) if are_told else None
        setups = (getattr(item.cls, name, None) for name in ("setup_method", "setup_class") if hasattr(item, "cls"))
        # Beside a test in the project's root, or within its package, lies the code under test.
        home = item.path.parent if _OWN_FOLDER.fullmatch(item.path.parent.name) else item.path
        return version_of([getattr(item, "function", None), *fixtures, *setups], home, told, are_told)

    def _measure(self, item: Any, following: pytest.Item | None) -> Outcome:
        try:
            outcome = self._with_fixture(item) if _has_fixture(item) else self._whole_test(item)
        finally:  # no public call ends just the fixtures that the next test does not share
            item.session._setupstate.teardown_exact(following)
        outcome.checks.append("the test's assertions")
        return outcome

    def _whole_test(self, item: Any) -> Outcome:
        """As pytest-codspeed times a test that has only the marker."""
        body, outcomes = item.runtest, []

        def timed() -> None:
            with without_collector():
                outcomes.append(self._session.time(body))

        item.runtest = timed
        self._run(item)
        if not outcomes:
            raise Unsupported("another plug-in runs this test in its own way")
        return outcomes[0]

    def _with_fixture(self, item: Any) -> Outcome:
        self._is_exact = self._session.part.earlier_observed.get(_CALLS) == _EXACT
        try:
            fixture = self._run(item)
        except (Failure, Invalid):
            if self._is_exact or not (self._fixture and self._fixture.is_pedantic):
                raise
            self._is_exact = True
            fixture = self._run(item)
        if fixture and fixture.outcome:
            return fixture.outcome
        if not (fixture and fixture.exact_seconds):
            raise Unsupported("the test passed without timing anything")
        outcome = self._session.time_singly(lambda: getattr(self._run(item), "exact_seconds", None) or (0, 0))
        outcome.observed[_CALLS] = _EXACT
        return outcome

    def _run(self, item: Any) -> Fixture | None:
        """With new fixtures of the function's scope. Those of wider scopes stay."""
        self._fixture = None
        for report in runtestprotocol(item, log=False, nextitem=item.parent):
            if report.failed:
                print(f"\n--- {item.nodeid}\n{report.longreprtext}", file=sys.__stderr__)
                cause = _cause(report) if report.when == "call" else f"in its {report.when}: {_cause(report)}"
                raise (Invalid if cause.startswith(("assert", "AssertionError")) else Failure)(cause)
            if report.skipped:
                why = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is expected to fail"
                raise Unsupported(f"skipped: {why.removeprefix('Skipped: ')}")
        return self._fixture


def _has_fixture(item: pytest.Item) -> bool:
    return "benchmark" in getattr(item, "fixturenames", ())


def _has_marker(item: pytest.Item) -> bool:
    return any(map(item.get_closest_marker, _NAMES))


def _text(value: object) -> str:
    return str(value) if isinstance(value, str | int | float | None) else getattr(value, "__name__", "\n")


def _cause(report: Any) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    errors = re.findall(r"^E +(.*)", report.longreprtext, re.MULTILINE)
    return str(crash.message if crash else "".join(errors[-1:]) or report.longreprtext).strip().partition("\n")[0]
