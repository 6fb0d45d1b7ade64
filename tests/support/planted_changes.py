"""Changes one thing somewhere in a model, without padtool."""

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper
from tflite_builder import Model

from support.branching_graphs import ACTIVATIONS, CROPS, TFLITE_ACTIVATIONS
from support.stored import attributes, operator_name, unpacked

GEOMETRY = "pad", "fill", "mode", "crop"
"""The kinds of change that move cells."""


def _moved(rng, amounts, places):
    """A cell goes from one side to the other, which keeps every size, or a side gains one."""
    begin, end = rng.sample(rng.choice(places), 2)
    amounts = np.array(amounts)
    if amounts.flat[end] > 0 and rng.random() < 0.8:
        amounts.flat[end] -= 1
    amounts.flat[begin] += 1
    return amounts


def _bodies(body):
    yield body
    for each in body.node:
        for attribute in each.attribute:
            if attribute.HasField("g"):
                yield from _bodies(attribute.g)


def _set(node, name, value):
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    node.ClearField("attribute")
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


def in_onnx(rng, content):
    """The changed model, and what kind of change it is."""
    proto = onnx.load_from_string(content)
    bodies = [body for root in (proto.graph, *proto.functions) for body in _bodies(root)]
    stored = {t.name: t for body in bodies for t in getattr(body, "initializer", ())}
    stored |= {
        n.output[0]: n.attribute[0].t for b in bodies for n in b.node if n.op_type == "Constant"
    }
    sites = [
        each
        for body in bodies
        for each in body.node
        if each.op_type == "Pad" or any(a.name == "kernel_shape" for a in each.attribute)
    ]
    site = rng.choice(sites)
    given = attributes(site)
    kind = _change_other(rng, stored, bodies) if rng.random() < 0.6 else None
    if not kind and site.op_type == "Pad":
        kind = _change_pad(rng, site, given, stored, bodies)
    elif not kind:
        kind = _change_window(rng, site, given)
    return proto.SerializeToString(), kind


def _change_other(rng, stored, bodies):
    """None if the model has nothing of the kind that is drawn."""
    kind = rng.choice(["activation", "attribute", "weight", "crop"])
    activations = {op for op, _ in ACTIVATIONS}

    def content(name):
        return numpy_helper.to_array(stored[name]) if name in stored else np.zeros(0)

    def suits(node):
        if kind == "crop":
            bounds = tuple(n for name in node.input[1:3] for n in content(name).ravel())
            return node.op_type == "Slice" and bounds in CROPS
        if kind == "weight":
            return node.op_type in ("Conv", "ConvTranspose", "Sub", "Max", "Greater", "Clip") and (
                content(node.input[-1]).dtype == np.float32
            )
        return node.op_type in activations and (kind == "activation" or "alpha" in attributes(node))

    if not (found := [(body, node) for body in bodies for node in body.node if suits(node)]):
        return None
    body, node = rng.choice(found)

    def replace(at, value):
        """By a new tensor, so that no name gives the change away."""
        node.input[at] = name = f"planted{at}"
        constant = helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))
        body.node.insert(0, constant)

    if kind == "crop":
        other = CROPS[content(node.input[1]).item() == CROPS[0][0]]
        for at, bound in enumerate(other, start=1):
            replace(at, np.array([bound]))
    elif kind == "weight":
        changed = content(node.input[-1]).copy()
        changed.flat[rng.randrange(changed.size)] += rng.choice([0.05, 1, -1])
        replace(len(node.input) - 1, changed)
    elif kind == "attribute":
        _set(node, "alpha", attributes(node)["alpha"] * rng.choice([0.5, 1.1, 2]))
    else:
        others = [each for each in ACTIVATIONS if each[0] not in (node.op_type, "Clip")]
        node.op_type, options = ("Relu", {}) if node.op_type == "Clip" else rng.choice(others)
        del node.input[1:], node.attribute[:]
        node.attribute.extend(helper.make_attribute(*each) for each in options.items())
    return kind


def _change_pad(rng, site, given, stored, bodies):
    kind = rng.choice(["pad", "fill", "mode"])
    has_fill = len(site.input) > 2 and site.input[2] in stored
    if kind == "pad" and site.input[1] in stored:
        amounts = numpy_helper.to_array(stored[site.input[1]])
        rank = len(amounts) // 2
        axes = [at for at in range(rank) if amounts[at] or amounts[at + rank]] or [rank - 1]
        moved = _moved(rng, amounts, [(at, at + rank) for at in axes])
        stored[site.input[1]].raw_data = moved.tobytes()
    elif kind == "fill" and (has_fill or len(site.input) == 2):
        # A new tensor, since the old one may be a zero point too.
        old = numpy_helper.to_array(stored[site.input[2]]) if has_fill else np.float32(0)
        choices = (0, 1, 3) if has_fill else (-1, 1, -100)
        fill = np.array(rng.choice([n for n in choices if n != old]), old.dtype)
        body = next(body for body in bodies if any(each is site for each in body.node))
        site.input[2:3] = ["planted"]
        value = numpy_helper.from_array(fill)
        body.node.insert(0, helper.make_node("Constant", [], ["planted"], value=value))
    else:
        mode = given.get("mode", b"constant").decode()
        _set(site, "mode", rng.choice([m for m in ("constant", "reflect", "edge") if m != mode]))
        return "mode"
    return kind


def _change_window(rng, site, given):
    if site.op_type == "AveragePool" and rng.random() < 0.3:
        _set(site, "count_include_pad", 1 - given.get("count_include_pad", 0))
        return "fill"
    if "auto_pad" in given:
        _set(site, "auto_pad", "SAME_LOWER" if given["auto_pad"] == b"SAME_UPPER" else "SAME_UPPER")
        return "mode"
    rank = len(given["kernel_shape"])
    places = [(at, at + rank) for at in range(rank)]
    _set(site, "pads", _moved(rng, given.get("pads", [0] * 2 * rank), places).tolist())
    return "pad"


def in_tflite(rng, content):
    model = Model()
    table = model.table = unpacked(content)
    codes = schema.BuiltinOperator
    pads = codes.PAD, codes.PADV2, codes.MIRROR_PAD
    sites = [
        (graph, operator, code)
        for graph in table.subgraphs
        for operator in graph.operators
        for code in [table.operatorCodes[operator.opcodeIndex].builtinCode]
        if code in (*pads, codes.SLICE)
        or hasattr(operator.builtinOptions, "padding")
        or operator_name(table, operator) in TFLITE_ACTIVATIONS
    ]
    graph, site, code = rng.choice(sites)
    name, draw = operator_name(table, site), rng.random()

    def change(at, new):
        tensor = graph.tensors[site.inputs[at]]
        dtype = next(k for k, v in vars(schema.TensorType).items() if v == tensor.type).lower()
        old = np.frombuffer(bytes(table.buffers[tensor.buffer].data), dtype)
        tensor.buffer = model.buffer(np.array(new(old), dtype).tobytes())

    if name in TFLITE_ACTIVATIONS:
        other = getattr(codes, rng.choice([each for each in TFLITE_ACTIVATIONS if each != name]))
        table.operatorCodes.append(schema.OperatorCodeT(other, None, 1, other))
        site.opcodeIndex, kind = len(table.operatorCodes) - 1, "activation"
    elif code == codes.SLICE:
        change(1, lambda old: [old[0], old[1] + 1, *old[2:]])
        kind = "crop"
    elif "CONV" in name and draw < 0.3:
        change(1, lambda old: old + (np.arange(old.size) == rng.randrange(old.size)))
        kind = "weight"
    elif code not in pads and draw < 0.55:
        # None, RELU or RELU6.
        others = {0, 1, 3} - {site.builtinOptions.fusedActivationFunction}
        site.builtinOptions.fusedActivationFunction, kind = rng.choice(sorted(others)), "attribute"
    elif code not in pads:
        site.builtinOptions.padding = 1 - site.builtinOptions.padding
        kind = "mode"
    elif code == codes.MIRROR_PAD and rng.random() < 0.6:
        site.builtinOptions.mode, kind = 1 - site.builtinOptions.mode, "mode"
    elif code == codes.PADV2 and rng.random() < 0.6:
        change(2, lambda old: [3 if old[0] != 3 else 0])
        kind = "fill"
    else:
        change(1, lambda old: _moved(rng, old, [(2, 3), (4, 5)]))
        kind = "pad"
    return model.pack(), kind
