"""`pytest --layoutsmt`: gives each test a simulated GPU, and fails it for what that finds."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Generator
from dataclasses import replace

import pytest
from click import unstyle

from layoutsmt.errors import LayoutError, located, require
from layoutsmt.hardware.arch import DEFAULT_ARCH, arch
from layoutsmt.programs.budget import DEFAULT_BUDGET_S
from layoutsmt.programs.child import Ending, StopProgram
from layoutsmt.programs.device import Device, Outcome, RunOptions
from layoutsmt.programs.module import LaunchCall
from layoutsmt.programs.run import describe, report_of
from layoutsmt.programs.triton.stand_in import install
from layoutsmt.ptx.debug_info import Stack
from layoutsmt.report.as_text import to_text
from layoutsmt.report.records import Report
from layoutsmt.text import counted

# A test's reports carry its counts of launches, which so reach xdist's controller and JUnit's XML.
_PROPERTY = "layoutsmt launches "
_Phase = Generator[None, object, object]


def start(config: pytest.Config) -> None:
    flags = config.known_args_namespace
    budget_s = DEFAULT_BUDGET_S if flags.layoutsmt_budget is None else flags.layoutsmt_budget
    max_ways = 1 if flags.layoutsmt_max_ways is None else flags.layoutsmt_max_ways
    try:
        require(0 < budget_s < math.inf, "--layoutsmt-budget must be a positive number of seconds")
        require(max_ways >= 1, "--layoutsmt-max-ways must be at least 1")
        with located("--layoutsmt-arch"):
            target = DEFAULT_ARCH if flags.layoutsmt_arch is None else arch(flags.layoutsmt_arch)
        options = RunOptions("conftest.py", target, budget_s, max_ways=max_ways)
        install(options, checks := _Checks(options))
    except LayoutError as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(checks)
    config.pluginmanager.register(_Summary())


class _Checks:
    """Passes calls on to the device of the test that is running, or of the file being imported."""

    def __init__(self, options: RunOptions) -> None:
        self._options, self._pid = options, os.getpid()
        self._renew(options.file)

    def _renew(self, name: str) -> None:
        self._device = Device(replace(self._options, file=name))
        self._shown: set[str] = set()

    def launch(self, call: LaunchCall) -> Outcome:
        if os.getpid() != self._pid:
            raise RuntimeError("layoutsmt cannot report a launch in a process that a test forks")
        try:
            return self._device.launch(call)
        except StopProgram as stop:
            pytest.fail(f"layoutsmt: the test {describe(stop.ending)}", pytrace=False)

    def refuse(self, call: str, message: str = "is not modelled", stack: Stack = ()) -> None:
        self._device.refuse(call, message, stack)

    def leave_out(self, text: str) -> None:
        warnings.warn(f"layoutsmt: not checked: {text}", stacklevel=3)

    def _new_failures(self) -> str:
        findings = self._device.findings()
        if not (findings.kernels or findings.host):
            return ""
        report = report_of(self._device.options.file, findings, Ending("exited"))
        failing = (x for x in report.results if not (x.holds or x.waived_by))
        new = [x for x in failing if x.message not in self._shown]
        self._shown.update(x.message for x in new)
        return unstyle(to_text(Report(tuple(new)))) if new else ""

    def _checked(self) -> _Phase:
        """A finding fails a test that has passed or skipped, and explains one that has failed."""
        try:
            result = yield
        except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
            if not (failures := self._new_failures()):
                raise
            own = f"The test itself ended with {type(error).__name__}: {error}"
            raise pytest.fail.Exception(f"{failures}\n\n{own}", pytrace=False) from None
        if failures := self._new_failures():
            pytest.fail(failures, pytrace=False)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if failures := self._new_failures():
            report.outcome, report.longrepr = "failed", failures
        self._renew(self._options.file)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> _Phase:
        self._renew(item.nodeid)
        return (yield from self._checked())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> _Phase:
        return (yield from self._checked())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> _Phase:
        try:
            return (yield from self._checked())
        finally:
            launches = self._device.findings().launches
            item.user_properties += [(_PROPERTY + kind, n) for kind, n in launches.items()]


class _Summary:
    """Says how much was checked. A session in which no test launched a kernel does not pass."""

    def __init__(self) -> None:
        self._launches = Counter[str]()
        self._tests = self._launching_tests = 0

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            ours = (x for x in report.user_properties if str(x[0]).startswith(_PROPERTY))
            launches = {name.removeprefix(_PROPERTY): int(str(count)) for name, count in ours}
            self._launches.update(launches)
            self._tests += 1
            self._launching_tests += bool(launches)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._tests and not self._launches and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._launches:
            tests = f"{self._launching_tests} of {counted(self._tests, 'test')}"
            counts = ", ".join(f"{count} {kind}" for kind, count in sorted(self._launches.items()))
            terminalreporter.line(f"layoutsmt: {tests} launched kernels; launches: {counts}")
        elif self._tests:
            text = "layoutsmt: no test launched a kernel, so nothing was checked"
            terminalreporter.line(text, red=True)
