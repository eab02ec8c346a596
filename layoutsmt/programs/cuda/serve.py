"""Builds and starts the program, and answers its calls until it ends."""

import socket
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from layoutsmt.errors import LayoutError
from layoutsmt.programs import child
from layoutsmt.programs.cuda import binary, sources, stand_in
from layoutsmt.programs.cuda.api import library_status
from layoutsmt.programs.cuda.api.kernels import NoPtxError
from layoutsmt.programs.cuda.calls import CallError, Export, Status, UnmodelledError
from layoutsmt.programs.cuda.channel import Channel
from layoutsmt.programs.cuda.context import Caller, Context
from layoutsmt.programs.cuda.host_lines import HostLines
from layoutsmt.programs.device import Device, RunOptions
from layoutsmt.programs.findings import Findings
from layoutsmt.programs.run import Program


def run_program(
    program: Program, options: RunOptions, progress: Callable[[str], None]
) -> tuple[Findings, child.Ending]:
    """Runs CUDA sources, or a binary that was built with `build_flags`."""
    is_source = len(program.files) > 1 or program.files[0].suffix in sources.SUFFIXES
    built = None if is_source else binary.checked(program)
    arch = binary.arch_of(built, options.arch) if built else sources.arch_of(program, options.arch)
    options = replace(options, arch=arch)
    # The loader splits its paths at spaces and colons, which TMPDIR may have.
    with TemporaryDirectory(prefix="layoutsmt-", dir="/tmp") as name, HostLines() as lines:
        try:
            with child.interruptible():
                if built:
                    executable, library = built, stand_in.build(binary.needs(built), Path(name))
                else:
                    executable, library = sources.build(program, arch, Path(name), progress)
        except child.StopProgram as stop:
            return Findings(), stop.ending
        device = Device(options, progress)
        server = _Server(device, library.exports, lines, program.timeout_s)
        command = [str(executable), *program.args]
        with child.running(command, library.environment, program.stdout_fd) as process:
            for connection in process.requests(program.timeout_s):
                server.answer(connection)
        return device.findings(), process.ending


class _Server:
    def __init__(
        self, device: Device, table: Sequence[Export], lines: HostLines, timeout_s: float | None
    ) -> None:
        self._device, self._table, self._lines, self._timeout_s = device, table, lines, timeout_s
        self._callers: dict[socket.socket, Caller] = {}
        self._contexts: dict[tuple[int, ...], Context] = {}

    def answer(self, connection: socket.socket) -> None:
        """Takes a thread's greeting or one call of its, or else finds that it has gone."""
        try:
            if caller := self._callers.get(connection):
                export = self._table[caller.channel.receive("I")[0]]
                caller.channel.finish(_carry_out(caller, export))
            else:
                self._greet(connection)
        except ConnectionError:
            self._callers.pop(connection, None)
            connection.close()
        except TimeoutError:  # A host function in a stream has not returned.
            raise child.StopProgram(child.Ending("silent", round(self._timeout_s or 0))) from None

    def _greet(self, connection: socket.socket) -> None:
        connection.settimeout(self._timeout_s)
        channel = Channel(connection)
        if (identity := channel.receive("2Q")) not in self._contexts:
            self._contexts[identity] = Context(self._device, self._lines)
        self._callers[connection] = Caller(self._contexts[identity], channel)


def _carry_out(caller: Caller, export: Export) -> int:
    context, caller.name = caller.context, export.name
    arguments = list(export.arguments(caller.channel.receive))
    try:
        if export.needs_device and context.sticky:
            raise CallError(context.sticky)
        return export.handler(caller, *arguments) or Status.Success
    except LayoutError as error:  # The simulator cannot read the module.
        return _fail(caller, export, UnmodelledError(f"cannot use the program's PTX: {error}"))
    except CallError as error:
        return _fail(caller, export, error)


def _fail(caller: Caller, export: Export, error: CallError) -> int:
    context = caller.context
    if isinstance(error, NoPtxError) and not context.device.findings().kernels:
        raise LayoutError(f"the program {error}; {binary.REBUILD}")
    if isinstance(error, UnmodelledError):
        context.device.refuse(caller.name, str(error), caller.stack())
    elif error.kind:
        context.device.refute(error.kind, caller.name, str(error), caller.stack())
    if export.name.lstrip("_").startswith("cuda"):
        caller.last_error = error.status
    return library_status(export.name, error.status)
