# forwards
# ruff: noqa
from padtool._formats.tflite.file import File, TensorEntry
from padtool._graph.values import Array


def plain_content(file: File, tensor: TensorEntry) -> Array | None:
    return tensor.plain_cells()
