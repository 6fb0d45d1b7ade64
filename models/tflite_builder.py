"""Builds small TFLite models with LiteRT's own schema classes, and none of padtool's code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
Shape = Sequence[int | None]


def options(name: str, **fields: Any) -> Any:
    """For example options("Conv2D", strideH=2, strideW=2)."""
    table = getattr(schema, f"{name}OptionsT")()
    for field, value in fields.items():
        getattr(table, field)  # A misspelt field must not pass unnoticed.
        setattr(table, field, value)
    return table


class Subgraph:
    def __init__(self, model: Model, name: str) -> None:
        self._model = model
        self.table = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[], name=name)

    def tensor(
        self,
        name: str,
        shape: Shape,
        dtype: Any = "float32",
        scale: float | Sequence[float] | None = None,
        zero_point: int = 0,
        axis: int = 0,
    ) -> int:
        """None in `shape` is a dynamic length."""
        tensor = schema.TensorT(
            shape=[1 if length is None else length for length in shape],
            type=getattr(schema.TensorType, np.dtype(dtype).name.upper()),
            name=name,
        )
        if None in shape:
            tensor.shapeSignature = [-1 if length is None else length for length in shape]
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[zero_point] * len(scales), quantizedDimension=axis
            )
        self.table.tensors.append(tensor)
        return len(self.table.tensors) - 1

    def input(self, name: str, shape: Shape, *encoding: Any) -> int:
        self.table.inputs.append(self.tensor(name, shape, *encoding))
        return int(self.table.inputs[-1])

    def constant(self, name: str, values: Any, dtype: Any = "int32", *encoding: Any) -> int:
        array = np.asarray(values, dtype)
        index = self.tensor(name, array.shape, dtype, *encoding)
        self.table.tensors[index].buffer = self._model.buffer(array.tobytes())
        return index

    def operator(self, name: str, inputs: Sequence[int], *outputs: int, options: Any = None) -> int:
        """Returns the first output. Bytes as `options` make it a custom operator."""
        operator = schema.OperatorT(inputs=list(inputs), outputs=list(outputs))
        operator.opcodeIndex = self._model.code(name)
        if isinstance(options, bytes):
            operator.customOptions = np.frombuffer(options, np.uint8)
        elif options is not None:
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__[:-1]
            )
            operator.builtinOptions = options
        self.table.operators.append(operator)
        return outputs[0]

    def output(self, *tensors: int) -> None:
        self.table.outputs += tensors


class Model:
    def __init__(self) -> None:
        self.table = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()]
        )
        self._codes: dict[str, int] = {}

    def subgraph(self, name: str = "main") -> Subgraph:
        subgraph = Subgraph(self, name)
        self.table.subgraphs.append(subgraph.table)
        return subgraph

    def buffer(self, content: bytes) -> int:
        self.table.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
        return len(self.table.buffers) - 1

    def code(self, name: str) -> int:
        if name not in self._codes:
            builtin = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
            custom = name if builtin == schema.BuiltinOperator.CUSTOM else None
            self._codes[name] = len(self._codes)
            self.table.operatorCodes.append(
                schema.OperatorCodeT(min(builtin, 127), custom, 1, builtin)
            )
        return self._codes[name]

    def metadata(self, name: str, content: bytes) -> None:
        entry = schema.MetadataT(name=name, buffer=self.buffer(content))
        self.table.metadata = [*(self.table.metadata or []), entry]

    def signature(
        self, key: str, inputs: Mapping[str, int], outputs: Mapping[str, int], subgraph: int = 0
    ) -> None:
        entry = schema.SignatureDefT(signatureKey=key, subgraphIndex=subgraph)
        entry.inputs, entry.outputs = (
            [schema.TensorMapT(name, tensor) for name, tensor in ports.items()]
            for ports in (inputs, outputs)
        )
        self.table.signatureDefs = [*(self.table.signatureDefs or []), entry]

    def pack(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self.table.Pack(builder), b"TFL3")
        return bytes(builder.Output())
