"""What a file holds, read with the format owners' libraries instead of padtool."""

import onnx
from ai_edge_litert import schema_py_generated as schema

_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def unpacked(content):
    return schema.ModelT.InitFromPackedBuf(content)


def operator_name(model, operator):
    code = model.operatorCodes[operator.opcodeIndex]
    return _NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]


def tflite_operators(content, subgraph=0):
    """(name, version) in running order."""
    model = unpacked(content)
    return [
        (operator_name(model, operator), model.operatorCodes[operator.opcodeIndex].version)
        for operator in model.subgraphs[subgraph].operators
    ]


def all_nodes(model):
    pending = [model.graph, *model.functions]
    while pending:
        for node in pending.pop().node:
            yield node
            pending += [a.g for a in node.attribute if a.HasField("g")]


def attributes(node):
    return {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}


def implicit_operators(content):
    """The operators that have an auto_pad, or TFLite's SAME."""
    if content[4:8] != b"TFL3":
        return [
            node.op_type
            for node in all_nodes(onnx.load_from_string(content))
            if any(a.name == "auto_pad" and a.s != b"NOTSET" for a in node.attribute)
        ]
    model = unpacked(content)
    return [
        operator_name(model, operator)
        for subgraph in model.subgraphs
        for operator in subgraph.operators or []
        if getattr(operator.builtinOptions, "padding", None) == schema.Padding.SAME
    ]
