"""The options that the executor is known to honour. It refuses an operator that has others."""

from __future__ import annotations

from tflite import BuiltinOptions

from padtool._core.errors import Unsupported
from padtool._formats.tflite.graph import TfliteNode, TfliteTensor
from padtool._formats.tflite.schema import OPTION_LAYOUTS, OperatorSlot, TensorSlot

# How many fields each table has, as far as they are honoured. Some, such as a count of outputs or
# a type, only repeat what the tensors say.
_FIELDS = {
    1: "ArgMax ArgMin DepthToSpace Div Gelu L2Norm LeakyRelu Mul Reducer Reshape Shape Softmax "
    "SpaceToDepth Split SplitV Squeeze",
    2: "Add Cast Concatenation Cumsum Gather Pack ResizeNearestNeighbor Sub Unpack",
    3: "BatchMatMul",
    4: "ResizeBilinear",
    5: "FullyConnected",
    6: "StridedSlice",
}
_COUNTS = {
    **{getattr(BuiltinOptions, name): len(layout) for name, layout in OPTION_LAYOUTS.items()},
    **{
        getattr(BuiltinOptions, f"{name}Options"): count
        for count, names in _FIELDS.items()
        for name in names.split()
    },
}
_DETAILS_SLOT = 5
"""Of a quantisation: scales for blocks, or of a custom kind."""


def check(node: TfliteNode) -> None:
    operator = node.operator
    count = _COUNTS.get(operator.table.number(OperatorSlot.OPTIONS_TYPE, "B"), 0)
    if operator.options and not operator.options.fits("b" * count):
        raise Unsupported(f"an option of {node.op_name} from a newer TFLite schema")
    if (
        node.op_name == "FULLY_CONNECTED"
        and operator.accessor("FullyConnectedOptions").WeightsFormat()
    ):
        raise Unsupported("FULLY_CONNECTED with shuffled weights")
    for tensor in (*node.inputs, *node.outputs):
        if isinstance(tensor, TfliteTensor):
            quantisation = tensor.entry.table.table(TensorSlot.QUANTISATION)
            if quantisation and quantisation.field(_DETAILS_SLOT):
                raise Unsupported(f"the blockwise or custom quantisation of '{tensor.name}'")
