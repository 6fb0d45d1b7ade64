"""What a file holds, read with the format owners' libraries instead of padtool."""

import onnx
from ai_edge_litert import schema_py_generated as schema

_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def is_tflite(content):
    return content[4:8] == b"TFL3"


def unpacked(content):
    return schema.ModelT.InitFromPackedBuf(content)


def tflite_metadata(content):
    model = unpacked(content)
    return {entry.name: bytes(model.buffers[entry.buffer].data) for entry in model.metadata or []}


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


def operator_names(model):
    """Of a ModelProto or a file's content, in either format."""
    if isinstance(model, bytes) and is_tflite(model):
        tree = unpacked(model)
        return [operator_name(tree, operator) for operator in tree.subgraphs[0].operators]
    proto = onnx.ModelProto.FromString(model) if isinstance(model, bytes) else model
    return [node.op_type for node in all_nodes(proto)]


def attributes(node):
    return {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}


def implicit_operators(content):
    """The operators that have an auto_pad, or TFLite's SAME."""
    if not is_tflite(content):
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


def unused_parts(content):
    """The names of the tensors that nothing reads, or that the file describes and lacks."""
    if is_tflite(content):
        found = set()
        for graph in unpacked(content).subgraphs:
            read = {at for op in graph.operators or [] for at in op.inputs} | set(graph.outputs)
            unread = (tensor for at, tensor in enumerate(graph.tensors) if at not in read)
            found |= {t.name for t in unread if t.shape is None or list(t.shape) != [0]}
        return found
    model = onnx.load_from_string(content)
    nodes = list(all_nodes(model))
    graphs = [model.graph, *(a.g for node in nodes for a in node.attribute if a.HasField("g"))]
    read = {name for node in nodes for name in node.input}
    read |= {info.name for graph in graphs for info in graph.output}
    read |= {name for function in model.functions for name in function.output}
    named = {item.name for graph in graphs for item in (*graph.initializer, *graph.value_info)}
    is_live = {name for node in nodes if read & set(node.output) for name in node.output}
    return (named | {name for node in nodes for name in node.output}) - read - is_live


def is_in_form(content, form):
    """For a model in which every window operator can take the form."""
    implicit = implicit_operators(content)
    if is_tflite(content):
        model = unpacked(content)
        operators = [op for graph in model.subgraphs for op in graph.operators]
        windows = [op for op in operators if hasattr(op.builtinOptions, "padding")]
        return len(implicit) == (len(windows) if form in ("same", "folded") else 0)
    nodes = list(all_nodes(onnx.load_from_string(content)))
    windows = [node for node in nodes if "Conv" in node.op_type or "Pool" in node.op_type]
    pads = [attributes(node).get("pads", []) for node in windows]
    makers = {node.output[0]: node for node in nodes}

    def comes_from_pad(name):
        maker = makers.get(name)
        is_passed = maker and maker.op_type.endswith(("Transpose", "uantizeLinear"))
        return comes_from_pad(maker.input[0]) if is_passed else maker and maker.op_type == "Pad"

    is_folded = not any(comes_from_pad(node.input[0]) for node in windows)
    return {
        "explicit": not implicit,
        "same": len(implicit) == len(windows) and is_folded,
        "folded": is_folded,
        "split": not implicit and not any(map(any, pads)),
        "symmetric": not implicit and all(p[: len(p) // 2] == p[len(p) // 2 :] for p in pads),
    }[form]
