"""ONNX models from a few lines of text, with a stock of named constants."""

import re

import numpy as np
import onnx
from onnx import numpy_helper

_RANDOM = np.random.default_rng(0)
_WEIGHTS = {
    "k": (4, 4, 3, 3),
    "k1": (4, 4, 3),
    "w16": (4, 16, 1, 1),
    "matrix": (4, 4),
    "column": (4, 1),
    "v4": (4,),
    "cell": (1, 4, 4),
    "cell3": (1, 12, 4),
    "cell4": (1, 16, 4),
    "first_state": (1, 1, 4),
}
CONSTANTS = {
    **{
        name: _RANDOM.uniform(0.02, 0.2, shape).astype("float32")
        for name, shape in _WEIGHTS.items()
    },
    **{f"i{n}": np.array([n]) for n in range(5)},
    "minus": np.array([-1]),
    "spatial": np.array([2, 3]),
    "doubled": np.array([1, 1, 2, 2]),
    "fixed": np.array([1, 4, 9, 9]),
    "ones": np.array([0, 0, 1, 1] * 2),
    "twice": np.float32([1, 1, 2, 2]),
    "half": np.float32([1, 1, 0.5, 0.5]),
    "sesqui": np.float32([1, 1, 1.5, 1.5]),
    "step": np.float32(0.05),
}


def parsed(
    body, shape, functions="", *, opset=19, outputs="y", stored=None, dtype="float", **inputs
):
    """From x, and from these further inputs, to y."""
    ports = [f"{dtype}[{', '.join(map(str, s))}] {n}" for n, s in {"x": shape, **inputs}.items()]
    results = ", ".join(f"float[] {name}" for name in outputs.split())
    imports = f'"" : {opset}' + "".join(
        f', "{d}" : 1' for d in ("local", "other") if f"{d}." in body
    )
    model = onnx.parser.parse_model(
        f"<ir_version: 9, opset_import: [{imports}]> net ({', '.join(ports)}) => ({results}) "
        f"{{ {body} }} {functions if 'local.' in body else ''}"
    )
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    words = set(re.findall(r"\w+", body))
    constants = (CONSTANTS | (stored or {})).items()
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(v), n) for n, v in constants if n in words
    )
    return model
