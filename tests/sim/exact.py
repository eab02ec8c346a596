"""IEEE formats in fractions: an oracle that shares no rounding with numpy or the simulator."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

WHOLE = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}


class Format(NamedTuple):
    exponent_bits: int
    fraction_bits: int

    @property
    def sign(self):
        return 1 << self.exponent_bits + self.fraction_bits

    @property
    def infinity(self):
        return self.sign - (1 << self.fraction_bits)

    @property
    def bias(self):
        return (1 << self.exponent_bits - 1) - 1

    @property
    def dtype(self):
        return np.dtype(f"u{self.sign.bit_length() // 8}")

    def value(self, bits):
        exponent, fraction = divmod(bits % self.sign, 1 << self.fraction_bits)
        whole = fraction + (bool(exponent) << self.fraction_bits)
        unit = Fraction(2) ** (max(exponent, 1) - self.bias - self.fraction_bits)
        return whole * unit * (-1 if bits & self.sign else 1)

    def bits(self, exact, mode="rn"):
        """An exact zero is positive, unless rounding is down, as for a sum."""
        exact = Fraction(exact)
        if not exact:
            return self.sign * (mode == "rm")
        exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
        exponent = max(exponent - (abs(exact) < Fraction(2) ** exponent), 1 - self.bias)
        whole = abs(WHOLE[mode](exact / Fraction(2) ** (exponent - self.fraction_bits)))
        magnitude = (exponent + self.bias - 1 << self.fraction_bits) + whole
        may_overflow = mode in ("rn", "rm" if exact < 0 else "rp")
        return min(magnitude, self.infinity - (not may_overflow)) | self.sign * (exact < 0)

    def samples(self, seed):
        """Finite and not zero: some of any size, some near 1, where sums cancel, and the edges."""
        rng, one = np.random.default_rng(seed), self.bits(1)
        spread = 2 << self.fraction_bits
        edges = [1, spread // 2 - 1, spread // 2, one - 1, one, one + 1, self.infinity - 1] * 4
        magnitudes = [
            *rng.integers(1, self.infinity, 18).tolist(),
            *rng.integers(one - spread, one + spread, 18).tolist(),
            *rng.permutation(edges).tolist(),
        ]
        return np.array([x | self.sign * int(rng.integers(2)) for x in magnitudes], self.dtype)


FORMATS = {"f16": Format(5, 10), "bf16": Format(8, 7), "f32": Format(8, 23), "f64": Format(11, 52)}
