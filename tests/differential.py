"""Puts one spec or index map to both layoutsmt and the oracle, and counts what each says."""

import re
from collections import Counter
from dataclasses import fields, is_dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

import layoutsmt as ls
from layoutsmt.claims.prover import Prover
from layoutsmt.frontends.toml.read import read_specs, read_toml
from layoutsmt.frontends.toml.write import UnwritableError, to_toml
from layoutsmt.ir.subjects import label
from layoutsmt.layout.arithmetic import Intermediate
from layoutsmt.synth.permute import with_schedules
from tests.oracle import index_maps
from tests.oracle.specs import decide
from tests.oracle.text import BadInputError

FEATURES = {
    "symbols": "'min'",
    "assume": "'assume'",
    "align": "'align'",
    "lambda": "lambda",
    "composition": "composition",
    "swizzle of bytes": "smem_ptr",
    "replicas": "R[",
    "view": "'view'",
    "pool": "'pool'",
    "after": "'after'",
    "sync": "'sync'",
    "AMD": "gfx",
}


class Outcome(NamedTuple):
    """`counts` are by (section, name). `faults` are the disagreements, in words."""

    counts: Counter
    faults: list


def _cause(error):
    """Without the place and the values, so that refusals of one kind are counted together."""
    text = re.sub(r"^(line \d+: )?[\w.]+: | \((for|it is) [^)]*\)", "", str(error))
    return re.sub(r" '.*'| \(.*\)| -?\d+\b(?!\^)", " _", re.split("[;,:]", text)[0])


def _findings(prover, subjects):
    return {(label(x), found.claim): found for x in subjects for found in prover.findings(x)}


def compare(tables):
    outcome = Outcome(Counter(), [])
    try:
        expected = decide(tables)
    except BadInputError as error:
        expected = error
    is_bad = isinstance(expected, BadInputError)
    try:
        (spec,) = map(with_schedules, read_specs(tables))
        prover = Prover(spec.setting)
        found = _findings(prover, spec.subjects)
    except ls.LayoutError as error:
        outcome.counts["specs", "refused by both" if is_bad else "refused by layoutsmt alone"] += 1
        outcome.counts["refused by layoutsmt alone", _cause(error)] += not is_bad
        return outcome
    outcome.counts["specs", "compared"] += 1
    outcome.counts.update(("features", x) for x, text in FEATURES.items() if text in str(tables))
    if is_bad:
        outcome.faults.append(f"it must be refused: {expected}")
    else:
        outcome.faults.extend(_disagreements(expected, found, outcome.counts))
    outcome.faults.extend(_changes_on_rewriting(spec, prover, found, outcome.counts))
    return outcome


def _disagreements(expected, found, counts):
    # An unknown verdict rightly leaves out the claims that rest on it.
    undecided = {subject for (subject, _), x in found.items() if x.verdict == "unknown"}
    for key in expected.verdicts.keys() | found.keys():
        if key not in found and key[0] in undecided:
            counts["left out after an unknown", key[1]] += 1
        elif key not in found or key not in expected.verdicts:
            yield f"{key}: only {'layoutsmt' if key in found else 'the oracle'} has this claim"
        elif (finding := found[key]).verdict == "unknown":
            counts["unknown", key[1]] += 1
        elif (holds := expected.verdicts[key]) is None:
            counts["left open by the oracle", f"{key[1]} {finding.verdict}"] += 1
        elif holds != finding.is_proved:
            yield f"{key}: wrongly {finding.verdict}: {finding.message}"
        else:
            counts["agreed", f"{key[1]} {finding.verdict}"] += 1
            if not holds and finding.witness.get("params", {}) not in expected.failing[key]:
                yield f"{key}: it holds for the witness's {finding.witness['params']}"
            if finding.excess is not None and key[0] in expected.excess:
                counts["agreed", "excess wavefronts"] += 1
                if finding.excess != expected.excess[key[0]]:
                    yield f"{key}: {finding.excess}, not {expected.excess[key[0]]}"
            if finding.cost and key[0] in expected.figures:
                counts["agreed", "wavefront counts"] += 1
                if finding.cost != expected.figures[key[0]]:
                    yield f"{key}: {finding.cost}, not {expected.figures[key[0]]}"


def _without_steps(x):
    """Steps hold their text, which is rewritten, and only `no-overflow` reads them."""
    if is_dataclass(x):
        return type(x), *(_without_steps(getattr(x, f.name)) for f in fields(x) if f.compare)
    if isinstance(x, tuple):
        return tuple(_without_steps(each) for each in x if not isinstance(each, Intermediate))
    return x.tolist() if isinstance(x, np.ndarray) else x


def _changes_on_rewriting(spec, prover, found, counts):
    try:
        text = to_toml(spec)
    except UnwritableError as error:
        counts["round trips", "refused by the writer"] += 1
        counts["refused by the writer", _cause(error)] += 1
        return
    try:
        (again,) = map(with_schedules, read_toml(text))
    except ls.LayoutError as error:
        yield f"the written spec is refused: {error}"
        return
    is_same = again.setting == spec.setting and "index_type" not in text
    if is_same and _without_steps(again.subjects) == _without_steps(spec.subjects):
        counts["round trips", "read back equal"] += 1
        return
    counts["round trips", "proved again"] += 1
    second = _findings(
        prover if again.setting == spec.setting else Prover(again.setting), again.subjects
    )
    before, after = ({key: x.verdict for key, x in each.items()} for each in (found, second))
    if before != after:
        yield f"the written spec changes verdicts: {sorted(after.items() ^ before.items())}"


def compare_map(shape, text, out_shape, symbol):
    """`symbol` is the range of `n`, if the shape has that."""
    outcome = Outcome(Counter(), [])
    cases = [{"n": n} for n in range(symbol[0], symbol[1] + 1)] if symbol else [{}]
    tables = [index_maps.landings(shape, text, dict(names)) for names in cases]
    is_valid = all(index_maps.is_valid(pairs, out_shape) for pairs in tables)
    shape = [ls.symbol("n", *symbol) if x == "n" else x for x in shape]
    try:
        found = ls.layout_transform(shape, text, out_shape=out_shape)
    except ls.LayoutError as error:
        outcome.counts["index maps", "refused by layoutsmt alone" if is_valid else "refuted"] += 1
        outcome.counts["refused by layoutsmt alone", _cause(error)] += is_valid
        return outcome
    outcome.counts["index maps", "proved"] += 1
    if not is_valid:
        outcome.faults.append("it is wrongly proved")
    for names, pairs in zip(cases, tables, strict=True) if is_valid else ():
        box = tuple(x if isinstance(x, int) else x.subs(**names) for x in found.shape)
        if not index_maps.is_valid(pairs, box):
            outcome.faults.append(f"the image leaves the shape {box}")
        elif not symbol and box != (out_shape or index_maps.box(pairs)):
            outcome.faults.append(f"the shape {box} is not the image's box")
        elif not symbol:
            outcome.faults.extend(_wrong_inverses(found, dict(pairs), outcome.counts))
    return outcome


def _wrong_inverses(found, sources, counts):
    """Of the formulas, where there are any, at every place of the shape up to the image's end."""
    places = [ls.symbol(f"x{dim}", 0, extent - 1) for dim, extent in enumerate(found.shape)]
    try:
        formulas = found.is_padding(*places), *found.inverse(*places)
    except ls.InexactError:
        counts["index maps", "with no formula for the inverse"] += 1
        return
    limits = zip(found.shape, index_maps.box(list(sources.items())), strict=True)
    for place in product(*(range(min(extent, end + 1)) for extent, end in limits)):
        names = {f"x{dim}": x for dim, x in enumerate(place)}
        is_padding, *source = (x if isinstance(x, int) else x.subs(**names) for x in formulas)
        if (None if is_padding else tuple(source)) != sources.get(place):
            yield f"the inverse of {place} is not {sources.get(place)}"
            return


def compare_partition(shape, pieces):
    tables = [index_maps.landings(*piece, {}) for piece in pieces]
    try:
        is_proved = bool(
            ls.Partition([ls.layout_transform(*piece, out_shape=shape) for piece in pieces])
        )
    except ls.LayoutError:
        is_proved = False
    verdict = "proved" if is_proved else "refuted"
    faults = [f"it is wrongly {verdict}"] * (is_proved != index_maps.is_partition(tables, shape))
    return Outcome(Counter([("partitions", verdict)]), faults)
