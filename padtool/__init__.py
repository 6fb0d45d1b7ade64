"""Show how an ONNX or TFLite model pads, rewrite that padding, and prove the result."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from padtool._api.results import (
    Checked,
    FieldReport,
    Fitted,
    Masked,
    Report,
    Reshaped,
    Rewritten,
    Streamed,
    Tiled,
    Verdict,
)
from padtool._api.sites import check, inspect, rewrite, verify
from padtool._api.streamer import Streamer
from padtool._api.whole_models import field, fit, mask, reshape, run, stream, tile
from padtool._core.batches import MaskedPort, Masking, ZeroPadding
from padtool._core.errors import PadtoolError
from padtool._core.geometry import PadDim
from padtool._core.notes import Note
from padtool._core.sizes import InputSizes, Sizes
from padtool._core.streams import Stream, StreamInput, StreamOutput, StreamState
from padtool._core.tiling import AxisField, AxisOutput, Blocker, LayerField, Tile
from padtool._proof.records import OutputError, Remark
from padtool._rewrite.records import Change, Kept
from padtool._targets.records import Finding, OtherOperator, ResizeInfo, SiteInfo
from padtool._targets.rules import Rule, Target
from padtool._transform.fit_records import FittedAxis
from padtool._transform.reshape.records import ReshapedPort, SizeChange
from padtool._transform.tiles.records import ArenaInfo, BeforeAndAfter, Peak, StageInfo

__all__ = [
    "ArenaInfo",
    "AxisField",
    "AxisOutput",
    "BeforeAndAfter",
    "Blocker",
    "Change",
    "Checked",
    "FieldReport",
    "Finding",
    "Fitted",
    "FittedAxis",
    "InputSizes",
    "Kept",
    "LayerField",
    "Masked",
    "MaskedPort",
    "Masking",
    "Note",
    "OtherOperator",
    "OutputError",
    "PadDim",
    "PadtoolError",
    "Peak",
    "Remark",
    "Report",
    "Reshaped",
    "ReshapedPort",
    "ResizeInfo",
    "Rewritten",
    "Rule",
    "SiteInfo",
    "SizeChange",
    "Sizes",
    "StageInfo",
    "Stream",
    "StreamInput",
    "StreamOutput",
    "StreamState",
    "Streamed",
    "Streamer",
    "Target",
    "Tile",
    "Tiled",
    "Verdict",
    "ZeroPadding",
    "check",
    "conv2d",
    "field",
    "fit",
    "inspect",
    "mask",
    "ops",
    "reshape",
    "rewrite",
    "run",
    "stream",
    "tile",
    "verify",
]

if TYPE_CHECKING:
    from padtool import ops
    from padtool.ops import conv2d
else:

    def __getattr__(name: str) -> object:
        # The executor needs numpy, which `padtool --help` and `padtool calc` should not wait for.
        if name not in ("ops", "conv2d"):
            raise AttributeError(f"module 'padtool' has no attribute {name!r}")
        ops = import_module("padtool.ops")
        return ops if name == "ops" else ops.conv2d
