"""The script's process: `python -m layoutsmt.programs.triton.worker SCRIPT ARGS...`."""

import atexit
import os
import pickle
import runpy
import sys
import time
import traceback
from dataclasses import replace
from multiprocessing.connection import Client
from pathlib import Path
from typing import NoReturn

from layoutsmt.errors import LayoutError
from layoutsmt.programs.child import SOCKET_VARIABLE, Ending, StopProgram
from layoutsmt.programs.device import Device, Outcome, RunOptions
from layoutsmt.programs.findings import Findings, blank_result
from layoutsmt.programs.module import LaunchCall
from layoutsmt.programs.triton.stand_in import install
from layoutsmt.ptx.debug_info import Stack
from layoutsmt.report.records import HOST

OPTIONS_VARIABLE = "LAYOUTSMT_RUN_OPTIONS"
# Findings are judged anew each time that they are sent. That may take this share of a long run.
_SENDING_SHARE = 0.1
_LOST = "the script's process ended before it had reported its last launches"


class _Reporter:
    """A device whose findings outlive this process, however that ends."""

    def __init__(self, options: RunOptions, address: str) -> None:
        self._options, self._address = options, address
        self._started_s, self._sending_s = time.monotonic(), 0.0
        self._first_pid = os.getpid()
        self._connect()

    def _connect(self) -> None:
        self._pid, self._connection = os.getpid(), Client(self._address)
        self._sent, self._is_behind = Findings(), False
        try:
            self._device = Device(self._options, self._connection.send)
        except LayoutError as error:
            self.end_with(error)

    def _own_device(self) -> Device:
        """A forked process starts afresh, since its parent reports what came before."""
        if self._pid != os.getpid():
            self._connect()
        return self._device

    def launch(self, call: LaunchCall) -> Outcome:
        try:
            outcome = self._own_device().launch(call)
        except StopProgram as stop:
            self.report()
            self.end_with(stop.ending)
        has_time = self._sending_s < _SENDING_SHARE * (time.monotonic() - self._started_s)
        # A forked process usually ends without running its exit handlers.
        if has_time or outcome.fault or self._pid != self._first_pid:
            self.report()
        elif not self._is_behind:
            lost = replace(blank_result(self._options.file, HOST), message=_LOST)
            self._connection.send(self._sent._replace(host=(*self._sent.host, lost)))
            self._is_behind = True
        return outcome

    def refuse(self, call: str, message: str = "is not modelled", stack: Stack = ()) -> None:
        self._own_device().refuse(call, message, stack)
        self.report()

    def leave_out(self, text: str) -> None:
        self._own_device().leave_out(text)
        self.report()

    def report(self) -> Findings:
        started_s = time.monotonic()
        self._sent, self._is_behind = self._own_device().findings(), False
        self._connection.send(self._sent)
        self._sending_s += time.monotonic() - started_s
        return self._sent

    def end_with(self, reason: Ending | LayoutError) -> NoReturn:
        """Leaves at once, since the script might catch an exception."""
        self._connection.send(reason)
        os._exit(1)


def main(script: str, *args: str) -> None:
    options = pickle.loads(bytes.fromhex(os.environ.pop(OPTIONS_VARIABLE)))
    reporter = _Reporter(options, os.environ.pop(SOCKET_VARIABLE))
    try:
        install(options, reporter)
    except LayoutError as error:
        reporter.end_with(error)
    atexit.register(reporter.report)
    path = Path(script).absolute()
    sys.argv[:] = script, *args
    sys.path.insert(0, str(path.resolve().parent))
    try:
        runpy.run_path(str(path), run_name="__main__")
    except Exception as error:
        _show(error, str(path), reporter.report())
        sys.exit(1)


def _show(error: Exception, script: str, findings: Findings) -> None:
    """Prints the script's exception as Python would, or briefly if the report will explain it."""
    shown = traceback.TracebackException.from_exception(error)
    own = [at for at, frame in enumerate(shown.stack) if frame.filename == script]
    results = (x for kernel in findings.kernels for x in kernel.results)
    has_fault = any(x.claim == "fault-free" and x.outcome == "refuted" for x in results)
    if own and (has_fault or findings.is_partial):
        place = f"{Path(script).name}:{shown.stack[own[-1]].lineno}: "
        print(place, *shown.format_exception_only(), sep="", end="", file=sys.stderr)
    else:
        del shown.stack[: own[0] if own else None]
        shown.print()


if __name__ == "__main__":
    main(*sys.argv[1:])
