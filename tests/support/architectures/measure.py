"""Judges `field`, `fit` and `stream` on the exported networks in onnxruntime: `measure FOLDER`.

It exits 1 for a wrong answer. A refusal is counted, with its reason.
"""

import json
import math
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors
from support.judges import assert_same, session
from support.streaming import assert_streams

import padtool

_FAILURES = runtime_errors.Fail, runtime_errors.InvalidArgument, runtime_errors.RuntimeException


def noise(shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def runner(content):
    runtime = session(content)
    return lambda x: runtime.run(None, {"x": x})[0]


def runs(run, shape):
    try:
        return run(noise(shape)).size > 0
    except _FAILURES:
        return False


def check_sizes(content, shape):
    run = runner(content)
    for axis in padtool.field(content).axes or [None]:
        if not axis or not axis.sizes:
            raise padtool.PadtoolError("no sizes")
        # Below the least length, a model may run by accident.
        for length in range(axis.sizes.min, axis.sizes.min + 70):
            tried = [length if at == axis.axis else n for at, n in enumerate(shape)]
            assert runs(run, tried) == (length in axis.sizes), tried


def check_fit(content, shape):
    original, fitted = runner(content), runner(padtool.fit(content).model)
    for length in range(1, 40):
        assert runs(fitted, [*shape[:2], *(length for _ in shape[2:])]), length
    assert_same([fitted(noise(shape))], [original(noise(shape))], 1e-4)


def check_tiles(content, shape):
    report, run = padtool.field(content), runner(content)
    if blockers := [each for axis in report.axes for each in axis.blocked_by]:
        raise padtool.PadtoolError(str(blockers[0]))
    tile = [sum(axis.halo) + 4 * math.lcm(axis.grid, 4) for axis in report.axes]
    x = noise([*shape[:2], *(2 * n for n in tile)])
    whole = run(x)
    stitched = np.full_like(whole, np.nan)
    for each in report.tiles(x.shape[2:], tile):
        stitched[each.write] = run(x[each.read])[each.keep]
    assert_same([stitched], [whole], 1e-4)


def check_stream(content, shape):
    chunk = 40
    try:
        result = padtool.stream(content, chunk)
    except padtool.PadtoolError as error:
        if not (promise := re.search(r"--multiple (\d+)", str(error))):
            raise
        result = padtool.stream(content, chunk, multiple=int(promise[1]))
    lengths = *range(result.sizes.min, result.sizes.min + 25), *range(shape[2], shape[2] + 25)
    totals = [n for n in lengths if n in result.sizes and n % result.multiple == 0]
    assert totals
    assert_streams(content, result.model, ({"x": noise([*shape[:2], n])} for n in totals))


def figures(path):
    axes = padtool.field(path).axes
    return [(each.sizes, each.field, each.grid, each.halo) for each in axes]


def main(folder):
    tally = Counter()
    for entry in json.loads((folder / "index.json").read_text()):
        path, shape = folder / entry["model"], entry["shape"]
        checks = {"sizes": check_sizes, "fit": check_fit}
        if entry["is_local"]:
            checks |= {"stream": check_stream} if len(shape) == 3 else {"tiles": check_tiles}
        for what, check in checks.items():
            try:
                check(path.read_bytes(), shape)
                tally[what, "right"] += 1
            except (padtool.PadtoolError, AssertionError) as error:
                outcome = "WRONG" if isinstance(error, AssertionError) else "refused"
                tally[what, outcome] += 1
                print(path.name, what, outcome, " ".join(str(error).split())[:300])
        if ".dynamo" in path.name:
            twins = figures(path), figures(path.with_name(path.name.replace("dynamo", "script")))
            tally["both exporters' figures", "equal" if twins[0] == twins[1] else "differ"] += 1
            if twins[0] != twins[1]:
                print(path.name, "has other figures than its twin:", *twins)
    for (what, outcome), count in sorted(tally.items()):
        print(f"{count:4} {what}: {outcome}")
    return any(outcome == "WRONG" for _, outcome in tally)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
