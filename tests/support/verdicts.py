"""Holds the verdicts of verify against the runtimes, on random graphs that branch.

`python -m support.verdicts COUNT [FIRST_SEED]` tries that many and prints a tally.
"""

import random

import numpy as np

import padtool
from support import planted_changes
from support.branching_graphs import OnnxGraph, TfliteGraph
from support.judges import assert_same, interpreter, invoke, session
from support.random_chains import FORMS, main


def _run_signatures(content, feeds):
    runtime = interpreter(content)
    found = invoke(runtime, feeds)
    if "second" in runtime.get_signature_list():
        found += runtime.get_signature_runner("second")(x=feeds["x"]).values()
    return found


def outputs(content, built):
    """For each input, or None if the runtime refuses one or gives a maximum that is disputed.

    Runtimes treat NaN in their own ways, so no negative input goes into a Log.
    """
    has_log = built.has_log
    if has_log and b"negated" in content:
        return None
    inputs = [feeds for feeds in built.inputs() if not has_log or feeds["x"].min() > 0]
    try:
        if isinstance(built, OnnxGraph):
            runtime = session(content)
            found = [runtime.run(None, feeds) for feeds in inputs]
        else:
            found = [_run_signatures(content, feeds) for feeds in inputs]
    except Exception:
        return None
    is_sound = all(y.size and np.all(np.abs(y.astype(float)) < 1e30) for run in found for y in run)
    return found if is_sound else None


def _unmasked(outputs):
    return [
        np.where(y <= -1e8, 0, y).astype(y.dtype) if y.dtype.kind == "f" else y for y in outputs
    ]


def agree(found, expected, tolerance):
    try:
        for actual, wanted in zip(found, expected, strict=True):
            assert_same(_unmasked(actual), _unmasked(wanted), tolerance, floor=1e-5)
    except AssertionError:
        return False
    return True


def try_seed(seed, tally):
    rng = random.Random(seed)
    is_onnx = rng.random() < 0.7
    built = OnnxGraph(rng) if is_onnx else TfliteGraph(rng)
    original = built.model()
    if built.runs_dry or not (expected := outputs(original, built)):
        return tally.update(["refused by the runtime"])
    tally["ONNX graphs" if is_onnx else "TFLite graphs"] += 1
    tally["graphs with a second signature"] += b"second" in original
    spellings, is_joined = [original], False
    for form in rng.sample(FORMS, 3):
        result = padtool.rewrite(spellings[-1], form)
        if result.changed:
            assert agree(outputs(result.model, built), expected, 1e-5), form
            # Where no run reaches, slices are followed only against the Pad that they replace.
            earlier = spellings[-1] if form == "concat" or is_joined else original
            is_joined |= form == "concat"
            pair, geometry_only = rng.sample([earlier, result.model], 2), rng.random() < 0.25
            verdict = padtool.verify(*pair, geometry_only=geometry_only)
            assert verdict.equal, (form, geometry_only, verdict.differences, verdict.unchecked)
            tally["rewrites that are Equal"] += 1
            spellings.append(result.model)
    plant = planted_changes.in_onnx if is_onnx else planted_changes.in_tflite
    for _ in range(4):
        changed, kind = plant(rng, rng.choice(spellings))
        pair = rng.sample([original, changed], 2)
        if not (found := outputs(changed, built)):
            tally["planted changes that the runtime refuses"] += 1
        elif agree(found, expected, 1e-3):
            tally["planted changes that no output showed"] += 1
        else:
            answer = padtool.verify(*pair).answer
            assert answer != "equal", kind
            tally[f"planted changes, {kind}: {answer}"] += 1
            if kind in planted_changes.GEOMETRY:
                answer = padtool.verify(*pair, geometry_only=True).answer
                assert answer != "equal", (kind, "--geometry-only")
                tally[f"planted changes with --geometry-only: {answer}"] += 1


if __name__ == "__main__":
    main(try_seed)
