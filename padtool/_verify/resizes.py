# forwards
# ruff: noqa
from padtool._verify.pairing import (
    SizedResize as Resize,
    paired_resizes as paired,
    sized_resizes as resizes,
)

difference = Resize.difference
__all__ = ["Resize", "difference", "paired", "resizes"]
