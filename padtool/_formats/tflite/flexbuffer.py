# forwards
# ruff: noqa
from padtool._formats.tflite.flatbuffer import flex_root as root

__all__ = ["root"]
