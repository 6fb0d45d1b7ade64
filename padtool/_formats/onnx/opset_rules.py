# forwards
# ruff: noqa
from padtool._formats.onnx.faults import *
