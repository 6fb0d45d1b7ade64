"""Freezes the shared exports with onnxsim, reshapes them, and compares with the dynamic originals.

python -m support.frozen_exports [WORD]...
"""

import json
import sys
from collections import Counter
from functools import lru_cache

import numpy as np
import onnx
import onnxsim

import padtool
from support.judges import assert_same, session
from support.shared_models import SHARED, entries

EXPORTS = entries("exports/index.json")


def frozen(entry, shapes, simplifies=True):
    return _frozen(entry["model"], json.dumps(shapes), simplifies)


@lru_cache(maxsize=4)
def _frozen(path, text, simplifies):
    model, shapes = onnx.load(SHARED / "exports" / path), json.loads(text)
    for port in model.graph.input:
        for dim, length in zip(port.type.tensor_type.shape.dim, shapes[port.name], strict=True):
            dim.dim_value = length
    # The exporter's stored shapes name its dynamic axes, and would keep them from being folded.
    del model.graph.value_info[:]
    return onnxsim.simplify(model)[0] if simplifies else onnx.shape_inference.infer_shapes(model)


def varied(entry, change):
    """The entry's shapes, with `change(place, length)` for each dynamic length above 1."""
    axes = entry["axes"]
    return {
        name: [
            change(axes.index(at), n) if at in axes and n > 1 else n for at, n in enumerate(size)
        ]
        for name, size in entry["inputs"].items()
    }


def cases(entry):
    """Maps each kind to the shapes to freeze at, those to ask for, and those to run at."""
    own, larger = entry["inputs"], varied(entry, lambda at, n: n * (2 + at % 2))
    # A length of 404 is 100 strides and a rest.
    if own["x"][-1] == 404:
        larger = varied(entry, lambda _, n: 804)
    odd = varied(entry, lambda at, n: n + 3 + 2 * at)
    lengths = [own["x"][at] for at in entry["axes"]]
    batch = {name: [3, *size[1:]] for name, size in own.items()}
    letters = varied(entry, lambda at, _: "HWD"[at])
    found = {
        "larger": (own, larger, [larger]),
        "unsimplified": (own, larger, [larger]),
        "unsimplified letters": (own, letters, [own, larger, odd]),
        "smaller": (larger, own, [own]),
        "odd": (own, odd, [odd]),
        "from odd": (odd, larger, [larger]),
        "batch": (own, batch, [batch]),
        "letters": (own, letters, [own, larger, odd]),
        "all letters": (
            own,
            {name: ["N", *size[1:]] for name, size in letters.items()},
            [{name: [2, *size[1:]] for name, size in larger.items()}],
        ),
    }
    if len(lengths) > 1:
        turned = varied(entry, lambda at, _: lengths[::-1][at])
        found["turned"] = own, turned, [turned]
        found["from square"] = varied(entry, lambda *_: lengths[0]), larger, [larger]
    return found


def expected(original, shapes):
    """Gives noise, and the original's outputs on each item. None if it does not take the size."""
    rng = np.random.default_rng(0)
    feeds = {name: rng.standard_normal(size, np.float32) for name, size in shapes.items()}
    try:
        items = [
            original.run(None, {name: x[at : at + 1] for name, x in feeds.items()})
            for at in range(len(feeds["x"]))
        ]
    except Exception:
        return None
    return feeds, [np.concatenate(parts) for parts in zip(*items, strict=True)]


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def outcome(entry, kind):
    """Gives "exact", "refused", "wrong" or "skipped", and the reason."""
    start, asked, runs = cases(entry)[kind]
    original = session(str(SHARED / "exports" / entry["model"]))
    wanted = [expected(original, shapes) for shapes in runs]
    if not wanted[0] or not (at_start := expected(original, start)):
        return "skipped", "the original does not take this size"
    try:
        model = frozen(entry, start, simplifies="unsimplified" not in kind)
        assert all(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim)
        assert_same(session(model).run(None, at_start[0]), at_start[1], 1e-3)
    except Exception:
        return "skipped", "onnxsim does not freeze it rightly"
    try:
        result = padtool.reshape(model, asked)
    except padtool.PadtoolError as error:
        return "refused", str(error)
    try:
        assert is_valid(result.model) or not is_valid(model)
        reshaped = session(result.model, optimised=True)
        for at, (feeds, outputs) in enumerate(filter(None, wanted)):
            # The odd size counts unless the report rules it out.
            is_listed = all(feeds[s.input].shape[s.axis] in s.sizes for s in result.sizes)
            if at < 2 or (is_listed and not result.notes):
                assert_same(reshaped.run(None, feeds), outputs, 1e-3)
    except Exception as error:
        return "wrong", " ".join(repr(error).split())[:200]
    return "exact", ""


def main(words):
    counts = Counter()
    for entry in EXPORTS:
        for kind in cases(entry):
            if not words or any(word in f"{entry['model']} {kind}" for word in words):
                answer, reason = outcome(entry, kind)
                counts[kind, answer] += 1
                if answer in ("refused", "wrong"):
                    print(f"{answer}: {entry['model']}, {kind}: {reason}", flush=True)
    for kind in dict.fromkeys(kind for kind, _ in counts):
        print(kind, {answer: n for (own, answer), n in sorted(counts.items()) if own == kind})
    return any(answer == "wrong" for _, answer in counts)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
