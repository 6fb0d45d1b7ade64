"""Every built-in target, and how to find one by its name."""

from __future__ import annotations

import difflib
import re

from padtool._core.errors import PadtoolError
from padtool._core.words import FORMATS
from padtool._targets import converters, engines, onnxruntime, tflite
from padtool._targets.rules import Target

TARGETS: dict[str, Target] = {
    target.name: target
    for module in (onnxruntime, engines, converters, tflite)
    for target in vars(module).values()
    if isinstance(target, Target)
}
_SHORT_NAMES = {
    "ort": "onnxruntime",
    "trt": "tensorrt",
    "tflm": "tflite-micro",
    "ov": "openvino",
    "litert": "xnnpack",
    "rockchip": "rknn",
    "cv2": "opencv",
    "ethosu": "vela",
}


def find_target(name: str | Target) -> Target:
    """Looks a name up. Case, spaces, hyphens and underscores do not matter."""
    if isinstance(name, Target):
        return name
    if not isinstance(name, str):
        raise PadtoolError(f"a target must be a name or a padtool.Target, not {name!r}")
    names = {_letters(known): known for known in TARGETS}
    if _letters(name) in names:
        return TARGETS[names[_letters(name)]]
    names |= _SHORT_NAMES
    nearest = difflib.get_close_matches(_letters(name), names, n=1, cutoff=0.5)
    guess = f"did you mean {names[nearest[0]]}? " if nearest else ""
    raise PadtoolError(f"unknown target {name!r}; {guess}`padtool targets` lists them")


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def check_format(target: Target, format: str) -> None:
    if format not in target.formats:
        others = ", ".join(name for name, other in TARGETS.items() if format in other.formats)
        raise PadtoolError(
            f"{target.name} does not read {FORMATS[format]} models, only "
            f"{FORMATS[target.formats[0]]}; targets for this file are {others}"
        )
