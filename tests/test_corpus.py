"""Real public models: counted against their manifest, rewritten, and run before and after."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import OpResolverType
from judges import assert_same, interpreter, invoke, noise, session
from shared_models import SHARED, entries
from stored import implicit_operators

import padtool

CORPUS = SHARED / "corpus"
MANIFEST = entries("corpus/manifest.json")
each_model = pytest.mark.parametrize("entry", MANIFEST, ids=lambda entry: entry["file"])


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


@each_model
def test_inspect_finds_what_the_manifest_counts(entry):
    sites = padtool.inspect(CORPUS / entry["file"]).sites
    built_in = [site for site in sites if not site.op.startswith("CUSTOM:")]
    assert sum(site.kind != "pad" for site in built_in) == entry["windows"]
    assert sum(site.spelling.startswith("same") for site in built_in) == entry["same"]
    assert sum(site.kind == "pad" for site in built_in) == entry["pads"]


@each_model
def test_rewrite_computes_the_same(entry, tmp_path):
    path = CORPUS / entry["file"]
    output = tmp_path / path.name
    result = padtool.rewrite(path, output=output)
    assert {kept.code for kept in result.kept} <= {"custom_operator", "illegal"}
    assert implicit_operators(output.read_bytes()) == ["Conv"] * ("invalid" in path.name)
    assert padtool.verify(path, output).equal
    assert padtool.rewrite(output).model == output.read_bytes()
    if not result.changed:
        assert output.read_bytes() == path.read_bytes()
    elif entry["runs"]:
        if path.suffix == ".onnx":
            onnx.checker.check_model(output)
        before, after = runner(path), runner(output)
        for shapes in sizes_to_try(entry):
            assert_same(after(shapes), before(shapes), tolerance=1e-6)


def test_dilated_bodypix_runs_and_matches_its_fixed_twin(tmp_path):
    dynamic = CORPUS / "onnx/bodypix_dyn_stride8_dilated.onnx"
    twin = padtool.inspect(CORPUS / "onnx/bodypix_240x320_stride8_explicit.onnx")
    shapes = {"input": [1, 240, 320, 3]}
    padtool.rewrite(dynamic, output=tmp_path / "dynamic.onnx")
    padtool.rewrite(dynamic, shapes=shapes, output=tmp_path / "fixed.onnx")

    def geometry(report):
        return sorted((site.input_size, site.kernel, site.pads) for site in report.sites)

    assert geometry(padtool.inspect(tmp_path / "fixed.onnx")) == geometry(twin)
    run = runner(tmp_path / "dynamic.onnx")
    assert_same(run(shapes), runner(tmp_path / "fixed.onnx")(shapes), tolerance=1e-6)
    assert run({"input": [1, 97, 66, 3]})[0].shape[1:3] == (13, 9)
