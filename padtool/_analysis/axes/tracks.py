# forwards
# ruff: noqa
from padtool._analysis.rules.facts import *
from padtool._analysis.walk import InputAxis as InputAxis, Track as Track
