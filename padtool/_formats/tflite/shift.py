# forwards
# ruff: noqa
from padtool._formats.tflite.attachments import *
