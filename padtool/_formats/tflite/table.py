# forwards
# ruff: noqa
from padtool._formats.tflite.flatbuffer import *
