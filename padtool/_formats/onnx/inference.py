# forwards
# ruff: noqa
from padtool._formats.onnx.graph import *
