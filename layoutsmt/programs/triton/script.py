"""Runs a Python script as a child, which simulates its own launches and sends what it finds."""

import pickle
import socket
import sys
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from os import dup

from layoutsmt.cuda.source import read_source
from layoutsmt.errors import LayoutError, located, require
from layoutsmt.programs import child
from layoutsmt.programs.child import Ending, StopProgram
from layoutsmt.programs.device import RunOptions
from layoutsmt.programs.findings import Findings
from layoutsmt.programs.run import Program
from layoutsmt.programs.triton import worker
from layoutsmt.programs.triton.stand_in import require_libraries


def run_script(
    program: Program, options: RunOptions, progress: Callable[[str], None]
) -> tuple[Findings, Ending]:
    script, *others = program.files
    require(not others, "give one script, and its own arguments after --")
    has_flags = program.include or program.defines or program.nvcc_flags
    require(not has_flags, "-I, -D and --nvcc-flag are for CUDA sources, not for a script")
    with located(script):
        read_source(script)
    require_libraries(options.arch)
    # `-P` keeps the working folder's modules from hiding those that we import.
    command = [sys.executable, "-P", "-u", "-m", worker.__name__, str(script), *program.args]
    # The script may change its working folder.
    options = replace(options, emit_spec=options.emit_spec and options.emit_spec.absolute())
    environment = {worker.OPTIONS_VARIABLE: pickle.dumps(options).hex()}
    # The script's process has one connection, and so has each that it forks.
    latest: dict[socket.socket, Findings] = {}
    with child.running(command, environment, program.stdout_fd) as running:
        for connection in running.requests(program.timeout_s):
            match _receive(connection):
                case Findings() as findings:
                    latest[connection] = findings
                case Ending() as ending:
                    raise StopProgram(ending)
                case LayoutError() as error:
                    raise error
                case str(text):
                    progress(text)
                case None:
                    connection.close()
    merged = Findings(
        tuple(kernel for each in latest.values() for kernel in each.kernels),
        tuple(result for each in latest.values() for result in each.host),
        any(each.is_partial for each in latest.values()),
        tuple(note for each in latest.values() for note in each.notes),
        tuple(text for each in latest.values() for text in each.left_out),
    )
    return merged, running.ending


def _receive(connection: socket.socket) -> object:
    try:
        with Connection(dup(connection.fileno())) as reader:
            return reader.recv()
    except (EOFError, OSError):
        return None
