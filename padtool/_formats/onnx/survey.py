# forwards
# ruff: noqa
from padtool._formats.onnx.tensors import *
