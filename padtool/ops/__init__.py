"""The reference executor: window operators on numpy arrays with one to three spatial axes.

`padding` is an int, one int for each axis, a `PadDim`, "same" or "valid". `layout` is
"channels_first" or "channels_last".
"""

from padtool.ops._conv import conv, conv2d, conv_transpose
from padtool.ops._pool import average_pool, lp_pool, max_pool

__all__ = ["average_pool", "conv", "conv2d", "conv_transpose", "lp_pool", "max_pool"]
