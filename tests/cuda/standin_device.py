"""The stand-in's GPU: memory in numpy arrays, kernels run by `run_ptx`, and a made-up clock."""

import hashlib
import itertools
import re
import struct
import sys
from dataclasses import dataclass

import numpy as np

from layoutsmt.cuda.timing import FLUSH_BLOCK_BYTES, FLUSH_KERNEL
from layoutsmt.ptx.parser import parse
from layoutsmt.ptx.types import DTYPES, poison
from layoutsmt.sim import TensorMap, run_ptx

# The calibration's kernel. Importing its name would load the generator, which `load` must not need.
PROBE = "probe"
LAUNCH_US = 2.0
WAVEFRONT_US = 0.001
MEMSET_US = 100.0
# What the stand-in writes into a CUtensorMap: a mark, the address, the element's bytes, the
# columns and rows, the pitch in bytes, the box's columns and rows, and the swizzle in bytes.
TENSOR_MAP = struct.Struct("<8s8Q56x")
TENSOR_MAP_MARK = b"tensormp"

_SPACING_BITS = 40
_POISONED_BYTES = 2**24


class RefusedError(Exception):
    """The driver returns the status CUDA_ERROR_<code>."""

    def __init__(self, code):
        super().__init__(code)
        self.code = code


def require(condition, code="INVALID_VALUE"):
    if not condition:
        raise RefusedError(code)


@dataclass
class Module:
    ptx: str
    kernels: dict


@dataclass
class Function:
    module: int
    name: str
    params: tuple
    max_dynamic_shared_bytes: int = 48 * 1024


@dataclass
class Event:
    time_us: float | None = None


@dataclass
class Stream:
    """While `graph` is a list, launches go into it and do not run."""

    graph: list | None = None
    launches: int = 0


class Device:
    def __init__(self, arch):
        self.arch = arch
        self.objects = {}
        self.allocations = {}
        self.streams = {None: Stream()}
        self.flushed_bytes = []
        self.clock_us = 0.0
        self.synchronised_us = 0.0
        # A real driver reports a kernel's fault at a later call, and at every call after that.
        self.pending_fault = self.fault = None
        self._numbers = itertools.count(1)
        self._outcomes = {}

    def add(self, item):
        handle = next(self._numbers)
        self.objects[handle] = item
        return handle

    def get(self, handle, kind):
        require(isinstance(self.objects.get(handle), kind), "INVALID_HANDLE")
        return self.objects[handle]

    @property
    def is_capturing(self):
        return any(stream.graph is not None for stream in self.streams.values())

    def new_stream(self):
        handle = next(self._numbers) << 8
        self.streams[handle] = Stream()
        return handle

    def enqueue(self, handle, *launch):
        require(handle in self.streams, "INVALID_HANDLE")
        stream = self.streams[handle]
        stream.launches += 1
        if stream.graph is not None:
            stream.graph.append(launch)
        else:
            require(handle or not self.is_capturing, "STREAM_CAPTURE_IMPLICIT")
            self.launch(*launch)

    def allocate(self, size_bytes):
        address = next(self._numbers) << _SPACING_BITS
        # Zeros cost nothing until they are touched, which spares filling the L2 flush buffer.
        is_small = size_bytes <= _POISONED_BYTES
        self.allocations[address] = poison(size_bytes) if is_small else np.zeros(size_bytes, "u1")
        return address

    def memory(self, address, size_bytes=None):
        """The bytes from an address, by default to the end of its allocation."""
        base = address >> _SPACING_BITS << _SPACING_BITS
        require(base in self.allocations)
        rest = self.allocations[base][address - base :]
        require(size_bytes is None or size_bytes <= len(rest))
        return rest[:size_bytes]

    def fill(self, address, word, words):
        target = self.memory(address, 4 * words)
        if word == 0 and len(target) == len(self.allocations.get(address, ())):
            self.allocations[address] = np.zeros(len(target), np.uint8)
        else:
            target.view(np.uint32)[:] = word
        self.clock_us += MEMSET_US

    def synchronise(self):
        self.fault = self.fault or self.pending_fault
        require(not self.fault, self.fault)
        self.synchronised_us = self.clock_us

    def load(self, ptx):
        """A cubin runs on later minor versions too, unless its target ends in "a"."""
        major, minor, is_specific = re.search(r"\.target sm_(\d+)(\d)(a?)", ptx).groups()
        own_major, own_minor = self.arch[3:-1], self.arch[-1]
        fits = minor == own_minor if is_specific else minor <= own_minor
        require(major == own_major and fits, "NO_BINARY_FOR_GPU")
        return self.add(Module(ptx, parse(ptx)))

    def launch(self, function, grid, block, shared_bytes, values):
        """`values` holds each parameter's bytes."""
        ptx = self.get(function.module, Module).ptx
        if function.name == FLUSH_KERNEL:  # Far too large to interpret, and it changes nothing.
            self.memory(int.from_bytes(values[0], "little"), grid[0] * FLUSH_BLOCK_BYTES)
            self.flushed_bytes.append(grid[0] * FLUSH_BLOCK_BYTES)
            self.clock_us += MEMSET_US
            return
        args = [self._argument(*pair) for pair in zip(function.params, values, strict=True)]
        arrays = [arg.array if isinstance(arg, TensorMap) else arg for arg in args]
        arrays = [array for array in arrays if isinstance(array, np.ndarray)]
        # Timing repeats a launch many times, and the same inputs give the same outcome anywhere.
        digests = [hashlib.sha1(array.tobytes()).digest() for array in arrays]
        key = (
            ptx,
            function.name,
            grid,
            block,
            shared_bytes,
            *_relocated(values, self.allocations),
            *digests,
        )
        if key not in self._outcomes:
            options = {"grid": grid, "block": block, "shared_bytes": shared_bytes}
            trace = run_ptx(ptx, kernel=function.name, args=args, **options)
            self._outcomes[key] = trace, [array.copy() for array in arrays]
        trace, results = self._outcomes[key]
        for array, result in zip(arrays, results, strict=True):
            array[...] = result
        self.clock_us += LAUNCH_US + WAVEFRONT_US * trace.wavefronts
        for fault in trace.faults:
            # Calibration times stores that overlap on purpose, and never reads them.
            if (function.name, fault.kind) == (PROBE, "race"):
                continue
            print(f"stand-in GPU: {fault}", file=sys.stderr)
            is_address = fault.kind == "out-of-bounds"
            self.pending_fault = "ILLEGAL_ADDRESS" if is_address else "LAUNCH_FAILED"

    def _argument(self, param, value):
        if value.startswith(TENSOR_MAP_MARK):
            _, address, element_bytes, *numbers = TENSOR_MAP.unpack(value)
            columns, rows, pitch_bytes, box_columns, box_rows, swizzle_bytes = numbers
            strides = (pitch_bytes, element_bytes)
            memory = self.memory(address)
            array = np.ndarray((rows, columns), f"u{element_bytes}", memory, strides=strides)
            return TensorMap(array, (box_rows, box_columns), swizzle_bytes)
        if param.count is not None:
            return np.void(value)
        number = int.from_bytes(value, "little")
        if number >> _SPACING_BITS << _SPACING_BITS in self.allocations:
            return self.memory(number)
        return np.frombuffer(value, DTYPES[param.type_name])[0]


def _relocated(values, allocations):
    """With each address as an offset into the first, second or later allocation that is named."""
    bases = {}

    def relocated(word):
        number = int.from_bytes(word, "little")
        base = number >> _SPACING_BITS << _SPACING_BITS
        return (bases.setdefault(base, len(bases)), number - base) if base in allocations else word

    return [tuple(relocated(x[at : at + 8]) for at in range(0, len(x), 8)) for x in values]
