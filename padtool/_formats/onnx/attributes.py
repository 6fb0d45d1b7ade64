# forwards
# ruff: noqa
from padtool._formats.onnx.operators import Attributes

__all__ = ["Attributes"]
