"""Runs two models on one input, and compares what they compute."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from padtool import _feeds
from padtool._geometry import size_text
from padtool._results import OutputError, Remark
from padtool._runs import Port, SiteRun, Trace
from padtool._verify.findings import Subject, largest, max_error, tolerance
from padtool.ops._arguments import Array

_WEIGHT_TOLERANCE = 1e-6
"""Of each weight by itself: what dequantising in another order can explain."""


@dataclass
class Runs:
    traces: tuple[Trace, Trace]
    feeds: _feeds.Feeds
    is_guessed: bool
    outputs: list[OutputError]
    mismatches: list[Remark]
    """The outputs that differ."""
    problem: str = ""
    """Why the two got no common input."""


def run_both(a: Subject, b: Subject, inputs: _feeds.Inputs | None) -> Runs:
    """Without a common input each still runs its constants, which gives the weights."""
    guesses = [s.is_guessed(inputs) for s in (a, b)]
    lead, other = (b, a) if guesses == [True, False] else (a, b)
    ports = [[port for port in s.executor.inputs if not port.optional] for s in (lead, other)]
    try:
        if (pairs := _feeds.paired(*ports)) is None:
            raise _feeds.NoFeeds("the two have different numbers of inputs")
        feeds, trace = lead.first_run(inputs)
        attempts: list[Runs] = []
        for carried in _feeds.carried_over(feeds, pairs, a.model.format != b.model.format):
            twin = other.run(feeds | carried if a.model.format == b.model.format else carried)
            traces = (trace, twin) if lead is a else (twin, trace)
            attempts.append(Runs(traces, feeds, all(guesses), *_outputs(a, b, traces)))
            if not attempts[-1].mismatches:
                return attempts[-1]
        return attempts[0]
    except _feeds.NoFeeds as error:
        return Runs((a.run({}), b.run({})), {}, False, [], [], str(error))


def _outputs(
    a: Subject, b: Subject, traces: tuple[Trace, Trace]
) -> tuple[list[OutputError], list[Remark]]:
    pairs = _feeds.paired(a.executor.outputs, b.executor.outputs)
    if pairs is None:
        counts = len(a.executor.outputs), len(b.executor.outputs)
        return [], [Remark("", "outputs: {} in A; {} in B".format(*counts))]
    errors, mismatches = [], []
    for one, other in pairs:
        x, y = traces[0].outputs.get(one.name), traces[1].outputs.get(other.name)
        if not _is_evidence(x) and not _is_evidence(y):
            continue
        if isinstance(x, np.ndarray) and isinstance(y, np.ndarray):
            error, problem = _output_gap(one, x, other, y, a.model.format != b.model.format)
            errors.append(OutputError(one.name, error))
            mismatches += [Remark(one.name, problem)] if problem else []
    return errors, mismatches


def _is_evidence(x: object) -> bool:
    """Two outputs that are empty or all NaN say nothing of each other."""
    return isinstance(x, np.ndarray) and x.dtype.kind not in "OSU" and bool(np.any(x == x))


def _output_gap(
    one: Port, x: Array, other: Port, y: Array, any_layout: bool
) -> tuple[float | None, str]:
    if x.dtype != y.dtype or (
        one.encoding.scale and other.encoding.scale and one.encoding != other.encoding
    ):
        x, y = one.encoding.real(x), other.encoding.real(y)
    forms = [f.squeeze() for f in _feeds.layouts(y)] if any_layout else [y]
    x = x.squeeze() if any_layout else x
    gaps = [max_error(x, form) for form in forms if form.shape == x.shape]
    if not gaps:
        return None, f"this output is {size_text(x.shape)} in A; {size_text(y.shape)} in B"
    return min(gaps), f"this output {_by(min(gaps), x)}" * (min(gaps) > tolerance(x, y))


def _by(gap: float, x: Array) -> str:
    return f"differs by up to {gap:.3g}, where it reaches {largest(x):.3g}"


def output_difference(a: SiteRun, b: SiteRun) -> str | None:
    """Of a site's own output. Empty if equal, and None if the two cannot be compared."""
    if not _is_evidence(a.output) or a.output is None or b.output is None:
        return None
    x, y = a.output.squeeze(), b.output.squeeze()
    if x.shape != y.shape:
        return None
    if a.encoding != b.encoding:
        x, y = a.encoding.real(x), b.encoding.real(y)
    gap = max_error(x, y)
    return f"its output {_by(gap, x)}" if gap > tolerance(x, y) else ""


def weight_difference(a: SiteRun, b: SiteRun) -> tuple[str, bool]:
    """A sentence or nothing, and whether folding a scale or an offset into the site explains it."""
    assert a.weights is not None and b.weights is not None
    if a.weights.squeeze().shape != b.weights.squeeze().shape:
        return (
            f"weights of {size_text(a.weights.shape)} in A; {size_text(b.weights.shape)} in B",
            False,
        )
    x, y = a.weights.astype(np.float64), b.weights.astype(np.float64).reshape(a.weights.shape)
    if problem := stored_difference(x, y):
        return f"its weight tensor {problem}", any(_is_scaled(x, y, axis) for axis in (0, 1))
    x, y = (np.zeros(1) if run.bias is None else run.bias.astype(np.float64) for run in (a, b))
    if x.size != y.size and 1 not in (x.size, y.size):
        return f"a bias of {x.size} in A; {y.size} in B", False
    problem = stored_difference(*np.broadcast_arrays(x.ravel(), y.ravel()))
    return problem and f"its bias {problem}", True


def stored_difference(x: Array, y: Array) -> str:
    is_equal = np.allclose(x, y, rtol=_WEIGHT_TOLERANCE, atol=0, equal_nan=True)
    return "" if is_equal else _by(max_error(x, y), x)


def _is_scaled(x: Array, y: Array, axis: int) -> bool:
    x, y = (np.moveaxis(w, axis, 0).reshape(w.shape[axis], -1) for w in (x, y))
    factors = np.nan_to_num((x * y).sum(1) / (x * x).sum(1))
    return bool(np.allclose(y, x * factors[:, np.newaxis], 10 * _WEIGHT_TOLERANCE, atol=0))
