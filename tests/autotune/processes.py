"""Runs the command as a process that sees the stand-in GPU, with faults planted in its workers."""

import atexit
import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cuda import standin

WRONG = "if (gridDim.y == 1) return;"
FAULT = "if (gridDim.y == 1) __trap();"
# The stand-in sees these registers' names in the PTX.
HANG = 'asm volatile(".reg .b32 planted_hang;");'
CRASH = 'asm volatile(".reg .b32 planted_crash;");'
LATE_FAULT = 'asm volatile(".reg .b32 planted_late_fault;");'

# Each worker is told to import this script, and so has the same set-up. A real torch would reach
# for the stand-in driver too. So short a run gains nothing from collecting garbage often.
_SCRIPT = """
import gc, sys
gc.set_threshold(200_000)
sys.modules['torch'] = None
from layoutsmt.processes import ProcessWorker
ProcessWorker.__init__.__defaults__ = ({{'init_main_from_path': __file__}},)
{}
if __name__ == '__main__':
    from layoutsmt.cli.main import main
    main()
"""
_SCRIPTS = Path(tempfile.mkdtemp(prefix="scripts-"))
atexit.register(shutil.rmtree, _SCRIPTS)


def command(*args, setup=""):
    script = _SCRIPTS / f"{hashlib.sha1(setup.encode()).hexdigest()}.py"
    script.write_text(_SCRIPT.format(setup))
    jobs = [] if {"--jobs", "--ray"} & set(args) else ["--jobs", "1"]
    return [sys.executable, script, *map(str, args), *jobs]


def run(folder, *args, setup="", arch="sm_90", **options):
    options = {"env": standin.environment(arch), "timeout": 300} | options
    return subprocess.run(
        command(*args, setup=setup), cwd=folder, capture_output=True, text=True, **options
    )


def starting_with(statement, source):
    """The source, whose first kernel starts with this statement."""
    return re.sub(r"(?s)__global__.*?[)] [{]", lambda head: head[0] + statement, source, count=1)


def plant(statements):
    """Spoils the kernels with these names, and has the stand-in act on the marks above."""
    import os
    import signal
    import time

    from layoutsmt.codegen.kernel import GeneratedKernel
    from tests.cuda.standin_device import Device

    source, launch, launches = GeneratedKernel.source, Device.launch, {}

    def spoiled(device, function, *args):
        ptx = device.objects[function.module].ptx
        launches[function.module] = launches.get(function.module, 0) + 1
        if "planted_hang" in ptx:
            time.sleep(600)
        if "planted_crash" in ptx:
            os.kill(os.getpid(), signal.SIGKILL)
        if "planted_late_fault" in ptx and launches[function.module] > 20:
            device.pending_fault = "ILLEGAL_ADDRESS"
        launch(device, function, *args)

    GeneratedKernel.source = lambda x: starting_with(statements.get(x.name, ""), source(x))
    Device.launch = spoiled
