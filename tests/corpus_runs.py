"""Runs the corpus models. As a script, it prints the figures in docs/results.md."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import OpResolverType
from judges import interpreter, invoke, noise, session
from shared_models import SHARED, entries

import padtool


def runner(path):
    """A function from input shapes to outputs, on seeded input."""
    if path.suffix == ".onnx":
        runtime = session(path)
        names = {port.name: port.type[7:-1] for port in runtime.get_inputs()}
        dtypes = {n: "float32" if kind == "float" else kind for n, kind in names.items()}
        return lambda shapes: runtime.run(None, feeds(dtypes, shapes))
    # Only the default delegate has MediaPipe's custom operators.
    is_custom = b"Convolution2DTransposeBias" in path.read_bytes()
    resolver = OpResolverType.AUTO if is_custom else OpResolverType.BUILTIN_REF
    runtime = interpreter(path.read_bytes(), resolver)
    dtypes = {port["name"]: port["dtype"] for port in runtime.get_input_details()}
    return lambda shapes: invoke(runtime, feeds(dtypes, shapes))


def feeds(dtypes, shapes):
    values = {name: noise(shapes[name], dtype) for name, dtype in dtypes.items()}
    return {name: x / np.float32(9) if x.dtype.kind == "f" else x for name, x in values.items()}


def sizes_to_try(entry):
    yield entry["shapes"]
    if "bodypix_dyn" in entry["file"]:
        yield from ({"input": [1, h, w, 3]} for h, w in ((96, 129), (50, 51), (37, 44)))
    elif "swiftf0" in entry["file"]:
        yield from ({"input_audio": [1, length]} for length in (4097, 4352))
    elif "op_conv_dyn" in entry["file"]:
        yield entry["shapes"] | {"0": [1, 3, 6, 7]}


def main():
    for suffix in (".onnx", ".tflite"):
        counts, largest = Counter(), 0.0
        for entry in entries("corpus/manifest.json"):
            path = SHARED / "corpus" / entry["file"]
            if path.suffix != suffix:
                continue
            with tempfile.TemporaryDirectory() as folder:
                output = Path(folder, path.name)
                sites, result = padtool.inspect(path).sites, padtool.rewrite(path, output=output)
                counts["models"] += 1
                counts.update("Pads" if site.kind == "pad" else "windows" for site in sites)
                counts.update(f"{change.from_} to {change.to}" for change in result.changed)
                counts.update(f"kept, {kept.code}" for kept in result.kept)
                counts["models changed"] += bool(result.changed)
                if result.changed and entry["runs"]:
                    counts["models changed and run"] += 1
                    before, after = runner(path), runner(output)
                    for shapes in sizes_to_try(entry):
                        for a, b in zip(before(shapes), after(shapes), strict=True):
                            largest = max(largest, np.abs(a.astype(float) - b).max())
        print(suffix, dict(sorted(counts.items())), "largest difference", largest)


if __name__ == "__main__":
    main()
