"""Barriers that reduce, and barriers that only some threads reach."""

import pytest

from tests.ptx.kernels import results


@pytest.mark.parametrize(
    ("reduction", "limit", "expected"),
    [
        ("bar.red.popc.u32 result, 0, %p0", 45, 45),
        ("barrier.cta.red.popc.aligned.u32 result, 0, !%p0", 45, 35),
        ("bar.red.or.pred %p1, 0, %p0", 1, 1),
        ("bar.red.or.pred %p1, 0, %p0", 0, 0),
        ("barrier.red.and.pred %p1, 1, 96, %p0", 80, 1),
        ("barrier.red.and.pred %p1, 1, 96, %p0", 79, 0),
    ],
)
def test_reducing_barrier(reduction, limit, expected):
    body = f"""setp.lt.u32 %p0, tid, {limit}; setp.ne.u32 %p1, 0, 0;
               {reduction}; {reduction}; @%p1 mov.u32 result, 1;"""
    assert results(body, block=80) == [expected] * 80
