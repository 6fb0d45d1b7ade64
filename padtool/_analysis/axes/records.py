# forwards
# ruff: noqa
from padtool._core.tiling import AxisDetails, AxisField, AxisOutput, Blocker, LayerField, Tile
from padtool._core.sizes import InputSizes

__all__ = ["AxisDetails", "AxisField", "AxisOutput", "Blocker", "LayerField", "Tile", "InputSizes"]
