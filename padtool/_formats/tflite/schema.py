# forwards
# ruff: noqa
from padtool._formats.tflite.file import *
