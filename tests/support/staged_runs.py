"""Seeded networks with norms, gates and uneven Resizes, run in stages against the real runtimes.

`python -m support.staged_runs [FIRST LAST]` tries many seeds, `field`'s cases and the exports.
"""

import random
import re
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from tflite_builder import options

import padtool
from padtool._api.running import run_with_report
from support import onnx_field_cases, tflite_field_cases
from support.judges import assert_same, noise, run_onnx, run_tflite
from support.nets import Net
from support.random_nets import Drawing
from support.shared_models import SHARED, entries

FIELD_CASES = {
    **{f"onnx: {name}": case for name, case in onnx_field_cases.CASES.items() if not case.twin},
    **{f"tflite: {name}": case for name, case in tflite_field_cases.CASES.items()},
}
RANDOM_CASES = "(?i)random|bernoulli|multinomial|dropout (in training|of weights)"
_EXPORT_SIZES = {
    (64, 96): (256, 384),
    (128, 192): (256, 384),
    (16, 24): (64, 96),
    (16, 24, 32): (48, 64, 96),
}
"""From the size that the index lists. Latents and volumes get one of about as much work."""
KINDS = [("onnx", "float32"), ("onnx", "float32"), ("tflite", "float32"), ("tflite", "int8")]


def in_stages(model, feeds, memory, runtime=True):
    """Gives the outputs as a list, and the report."""
    outputs, report = run_with_report(model, feeds, memory, runtime, None, None, None, False)
    return list(outputs.values()), report


def least_budget(model, feeds, runtime=True):
    """Reads the budget that a refusal names."""
    try:
        padtool.run(model, feeds, memory=1, runtime=runtime)
    except padtool.PadtoolError as error:
        if found := re.search(r"--memory (\S+)$", str(error)):
            return found[1]
        raise
    raise AssertionError("one byte was enough")


class GlobalNet(Net):
    """Adds the layers that no single tile computes."""

    def _spatial(self):
        return [self.axis(at) for at in range(len(self.size))]

    def gate(self, flow, kind):
        """Adds a mean or a maximum of each channel to it."""
        like = flow.then(None, [lambda n: 1] * len(self.size))
        names = {"mean": ["ReduceMean", "MEAN"], "max": ["ReduceMax", "REDUCE_MAX"]}[kind]
        inputs = flow.tensor, self._constant(self._spatial())
        pooled = self._op(names, inputs, like, options("Reducer", keepDims=True))
        return self._op(["Add", "ADD"], [flow.tensor, pooled.tensor], flow, options("Add"))

    def norm(self, flow):
        stored = self._random.uniform(0.5, 1.5, (2, flow.channels))
        parameters = (self._constant(each, "float32") for each in stored)
        return self._op(["InstanceNormalization"], [flow.tensor, *parameters], flow, epsilon=0.1)

    def rolled(self, flow, spatial, cells):
        def pairs(begin, end):
            return [(begin, end) if at == spatial else (0, 0) for at in range(len(self.size))]

        length, axis = self._fixed(flow)[spatial], self.axis(spatial)
        parts = self.crop(flow, pairs(cells, 0)), self.crop(flow, pairs(0, length - cells))
        inputs, table = [part.tensor for part in parts], options("Concatenation", axis=axis)
        return self._op(["Concat", "CONCATENATION"], inputs, flow, table, axis=axis)

    def there_and_back(self, flow, gain, mode, corners):
        """Resizes to a length that is no multiple of the old one, and then to the old one."""
        for rule in (lambda n: n + gain, lambda n: n - gain):
            like = flow.then(None, [rule] * len(self.size))
            size = self.layout([1, flow.channels, *self._fixed(like)])
            inputs = [flow.tensor, "", "", self._constant(size)]
            if not self.is_onnx:
                inputs = [flow.tensor, self._constant(size[1:3])]
            name, op = ("ResizeBilinear", "RESIZE_BILINEAR")
            if mode == "nearest":
                name, op = "ResizeNearestNeighbor", "RESIZE_NEAREST_NEIGHBOR"
            table = options(name, alignCorners=corners, halfPixelCenters=not corners)
            given = {"coordinate_transformation_mode": "align_corners" if corners else "half_pixel"}
            flow = self._op(["Resize", op], inputs, replace(like), table, mode=mode, **given)
        return flow


class GlobalDrawing(Drawing):
    def _step(self, flow, factors):
        net, draw, flow = self._net, self._random, super()._step(flow, factors)
        lengths = net._fixed(flow)
        if not all(lengths) or min(lengths) < 3:
            return flow
        match draw.choice(["gate", "norm", "roll", "resize", "wrap", *["none"] * 4]):
            case "gate":
                return net.gate(flow, draw.choice(["mean", "max"]))
            case "norm" if net.is_onnx:
                return net.norm(flow)
            case "roll":
                return net.rolled(flow, draw.randrange(len(lengths)), draw.randint(1, 2))
            case "resize" if net.is_onnx or len(lengths) < 3:
                mode = draw.choice(["linear", "nearest"])
                return net.there_and_back(flow, draw.randint(1, 9), mode, draw.random() < 0.5)
            case "wrap" if net.is_onnx:
                return net.pad(flow, [(1, 2)] * len(lengths), "wrap")
        return flow


def random_case(seed):
    """Gives a model with its input, or None if the network that is drawn runs at no such size."""
    draw = random.Random(seed)
    (format, dtype), rank = KINDS[seed % len(KINDS)], draw.choice([1, 2, 2, 3])
    rank = min(rank, 2) if dtype == "int8" else rank
    size = [draw.randint(*{1: (300, 900), 2: (36, 70), 3: (16, 24)}[rank]) for _ in range(rank)]
    net = GlobalNet(format, size, dtype=dtype, seed=seed)
    drawing = GlobalDrawing(seed, net)
    drawing.probes = size
    try:
        drawing.draw(outputs=draw.randint(1, 2))
    # A layer of a network that does not run has no length.
    except (TypeError, ValueError):
        return None
    if not all(all(net._fixed(flow)) for flow in net.outputs):
        return None
    return net, {"x": np.ascontiguousarray(net.to_file(noise([1, 2, *size], dtype, seed=seed)))}


def check_random(seed):
    """Runs at a budget that a few copies of the input fill. Gives the report, if there is a net."""
    if not (case := random_case(seed)):
        return None
    (net, feeds), runtime = case, seed % 5 != 0
    content = net.content()
    try:
        whole = net.runner()(**feeds)
    # onnx infers a wrong size behind some pools with ceil_mode.
    except Fail:
        return None
    memory = feeds["x"].size * random.Random(seed).choice([4, 12]) * (1 if runtime else 4)
    try:
        outputs, report = in_stages(content, feeds, memory, runtime)
    except padtool.PadtoolError as error:
        if "is too little" not in str(error):
            raise
        outputs, report = in_stages(content, feeds, least_budget(content, feeds, runtime), runtime)
    # The executor rounds some integers otherwise than LiteRT does.
    if net.dtype == "int8" and not runtime:
        whole = list(padtool.run(content, feeds).values())
    assert_same(outputs, whole, tolerance=1e-4)
    return report


def check_field_case(name, length=48):
    """Runs one operator at the least budget, and so in the smallest tiles."""
    case = FIELD_CASES[name]
    model, feeds = case.model(length), {"x": case.signal(length)}
    whole = run_tflite(model, feeds) if case.axis == 1 else run_onnx(model, feeds)
    try:
        budget = least_budget(model, feeds)
    except padtool.PadtoolError as error:
        assert "variable" in name and "Stages share no variables" in str(error)
        return
    outputs, _ = in_stages(model, feeds, budget)
    if re.search(RANDOM_CASES, name):
        assert [y.shape for y in outputs] == [y.shape for y in whole]
    else:
        assert_same(outputs, whole, tolerance=1e-4)


def check_operator_case(case):
    """Runs one of the executor's cases in the smallest tiles, which cut channels and batch too."""
    model, feeds = case.built()
    if isinstance(model, bytes):
        whole = run_tflite(model, feeds)
    else:
        whole = run_onnx(model, feeds)
        for port in model.graph.input[1:]:
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(port.name), port.name))
        del model.graph.input[1:]
    assert_same(in_stages(model, feeds, least_budget(model, feeds))[0], whole, tolerance=1e-4)


def vision_exports():
    listed = entries("exports/index.json")
    return {each["model"]: each["inputs"] for each in listed if each["model"].startswith("vision/")}


def check_export(name, runtime=True):
    """Runs a real export within 16 MB."""
    draw, path = np.random.default_rng(0), SHARED / "exports" / name
    feeds = {
        port: draw.random((*shape[:2], *_EXPORT_SIZES[tuple(shape[2:])]), "float32")
        for port, shape in vision_exports()[name].items()
    }
    outputs, _ = in_stages(path, feeds, 16_000_000, runtime)
    assert_same(outputs, run_onnx(onnx.load(path), feeds), tolerance=1e-4)


def sweep(title, check, cases):
    """Prints each failure, and tells whether there was none."""
    failures = 0
    for case in cases:
        try:
            check(case)
        except Exception as error:
            failures += 1
            print(f"{case}: {error!r:.300}", flush=True)
    print(f"{title}: {len(cases) - failures} of {len(cases)}", flush=True)
    return not failures


def main(first=0, last=2000):
    outcomes = [
        sweep("exports in onnxruntime", check_export, vision_exports()),
        sweep("exports in the executor", partial(check_export, runtime=False), vision_exports()),
        sweep("operators", check_field_case, FIELD_CASES),
        sweep("random networks", check_random, range(first, last)),
    ]
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
