# forwards
# ruff: noqa
from padtool._analysis.chains import Crop, cropped_shape, passes_bytes_on
from padtool._analysis.rules.facts import Cut
from padtool._analysis.rules.slices import SingleCell, index_of

__all__ = ["Crop", "cropped_shape", "passes_bytes_on", "Cut", "SingleCell", "index_of"]
