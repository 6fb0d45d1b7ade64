# forwards
# ruff: noqa
from padtool._analysis.rules.layout import permutation
from padtool._analysis.rules.resize import resized_axes
from padtool._analysis.rules.facts import output_shapes

__all__ = ["permutation", "resized_axes", "output_shapes"]
