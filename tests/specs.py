"""Shorthand for tests that build a spec as a dict."""

import layoutsmt as ls


def results(spec=None, **tables):
    """Each claim's result. With several subjects, a later one's claim hides an earlier one's."""
    return {result.claim: result for result in ls.verify((spec or {}) | tables).results}


def one_buffer(layout, dtype="f32", **keys):
    return {"buffer": {"t": {"layout": layout, "dtype": dtype, **keys}}}


def one_access(buffer, op, at, **keys):
    if "loops" in keys:
        keys["for"] = keys.pop("loops")
    return buffer | {"access": {"a": {"buffer": "t", "op": op, "at": at, **keys}}}


def two_buffers(a, b, dtype="f32"):
    """Each is a layout, or a dict of keys."""
    tables = ({"layout": keys} if isinstance(keys, str) else keys for keys in (a, b))
    return {"buffer": {n: {"dtype": dtype, **keys} for n, keys in zip("ab", tables, strict=True)}}


def verdict(spec, claim):
    return results(spec)[claim].verdict


def equal(a, b, dtype="f32", **tables):
    spec = two_buffers(a, b, dtype) | {"equal": {"e": {"a": "a", "b": "b"}}}
    return verdict(spec | tables, "equal")
