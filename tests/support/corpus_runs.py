"""Runs the corpus models. As a script, it prints figures for docs/measurements.md."""

import tempfile
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import OpResolverType

import padtool
from support.judges import interpreter, invoke, noise, session
from support.shared_models import SHARED, entries


class Runtime:
    def __init__(self, path):
        if path.suffix == ".onnx":
            onnxruntime = session(path)
            kinds = {port.name: port.type[7:-1] for port in onnxruntime.get_inputs()}
            self._dtypes = {n: "float32" if kind == "float" else kind for n, kind in kinds.items()}
            self.run = partial(onnxruntime.run, None)
            return
        # Only the default delegate has MediaPipe's custom operators.
        is_custom = b"Convolution2DTransposeBias" in path.read_bytes()
        resolver = OpResolverType.AUTO if is_custom else OpResolverType.BUILTIN_REF
        litert = interpreter(path.read_bytes(), resolver)
        self._dtypes = {port["name"]: port["dtype"] for port in litert.get_input_details()}
        self.run = partial(invoke, litert)

    def feeds(self, shapes):
        values = {name: noise(shapes[name], dtype) for name, dtype in self._dtypes.items()}
        return {name: x / np.float32(9) if x.dtype.kind == "f" else x for name, x in values.items()}

    def __call__(self, shapes):
        """The outputs on seeded input of these shapes."""
        return self.run(self.feeds(shapes))


def sizes_to_try(entry):
    yield entry["shapes"]
    if "bodypix_dyn" in entry["file"]:
        yield from ({"input": [1, h, w, 3]} for h, w in ((96, 129), (50, 51), (37, 44)))
    elif "swiftf0" in entry["file"]:
        yield from ({"input_audio": [1, length]} for length in (4097, 4352))
    elif "op_conv_dyn" in entry["file"]:
        yield entry["shapes"] | {"0": [1, 3, 6, 7]}


def executor_error(path, shapes):
    """The largest error of `padtool.run`, as a share of each output's largest number."""
    runtime = Runtime(path)
    feeds = runtime.feeds(shapes)
    try:
        pairs = zip(padtool.run(path, feeds).values(), runtime.run(feeds), strict=True)
    except padtool.PadtoolError as error:
        return str(error).rpartition(", ")[2]
    gaps = [(np.abs(a.astype(float) - b).max(), np.abs(b.astype(float)).max()) for a, b in pairs]
    share, gap = max((gap / (scale or 1), gap) for gap, scale in gaps)
    return f"{share:.1e} (absolute {gap:.1e})"


def main():
    forms = "explicit", "same", "folded", "split", "symmetric", "constant", "concat"
    for suffix, form in product((".onnx", ".tflite"), forms):
        counts, largest = Counter(), 0.0
        for entry in entries("corpus/manifest.json"):
            path = SHARED / "corpus" / entry["file"]
            if path.suffix != suffix:
                continue
            with tempfile.TemporaryDirectory() as folder:
                output = Path(folder, path.name)
                sites, result = (
                    padtool.inspect(path).sites,
                    padtool.rewrite(path, form, output=output),
                )
                counts["models"] += 1
                counts.update("Pads" if site.kind == "pad" else "windows" for site in sites)
                counts.update(f"{change.from_} to {change.to}" for change in result.changed)
                counts.update(f"kept, {kept.code}" for kept in result.kept)
                counts["models changed"] += bool(result.changed)
                if result.changed and entry["runs"]:
                    counts["models changed and run"] += 1
                    before, after = Runtime(path), Runtime(output)
                    for shapes in sizes_to_try(entry):
                        for a, b in zip(before(shapes), after(shapes), strict=True):
                            largest = max(largest, np.abs(a.astype(float) - b).max())
        print(suffix, form, dict(sorted(counts.items())), "largest difference", largest)
    for entry in entries("corpus/manifest.json"):
        if entry["runs"]:
            print(entry["file"], executor_error(SHARED / "corpus" / entry["file"], entry["shapes"]))


if __name__ == "__main__":
    main()
