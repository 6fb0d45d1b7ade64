"""The peers' way to do a rewrite: `python -m benchmarks.peers NAME MODEL OUTPUT`.

Each imports only what it needs, since start-up counts.
"""

import sys


def load_save(model: str, output: str) -> None:
    import onnx

    onnx.save(onnx.load(model), output)


def onnxsim(model: str, output: str) -> None:
    import onnx
    from onnxsim import simplify
    from onnxsim.onnx_simplifier import C

    simplified, _ = simplify(
        model,
        skip_constant_folding=True,
        skipped_optimizers=C._list_optimizers(),
        extra_optimizers=["explicit_auto_pad"],
    )
    onnx.save(simplified, output)


def onnxscript(model: str, output: str) -> None:
    import onnx
    from onnxscript.rewriter import rewrite
    from onnxscript.rewriter.rules.common import normalize_pad_format_conv_rule

    # The rule leaves a convolution alone unless its shapes are stored.
    shaped = onnx.shape_inference.infer_shapes(onnx.load(model))
    onnx.save(rewrite(shaped, [normalize_pad_format_conv_rule]), output)


def repack(model: str, output: str) -> None:
    import flatbuffers
    from ai_edge_litert.schema_py_generated import ModelT

    with open(model, "rb") as file:
        unpacked = ModelT.InitFromPackedBuf(file.read(), 0)
    builder = flatbuffers.Builder()
    builder.Finish(unpacked.Pack(builder), b"TFL3")
    with open(output, "wb") as file:
        file.write(builder.Output())


if __name__ == "__main__":
    peers = {peer.__name__: peer for peer in (load_save, onnxsim, onnxscript, repack)}
    peers[sys.argv[1]](*sys.argv[2:])
