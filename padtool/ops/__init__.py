"""The reference executor: window operators on numpy arrays with one to three spatial axes.

`padding` is an int, one int for each axis, a `PadDim`, "same" or "valid". `layout` is
"channels_first" or "channels_last".
"""

from padtool.ops._columns import col2im, im2col
from padtool.ops._conv import conv, conv2d, conv_transpose
from padtool.ops._pad import pad, pad_grad, pad_shape
from padtool.ops._pool import average_pool, lp_pool, max_pool, max_pool_grad
from padtool.ops._quantized import conv_integer, quantized_average_pool, quantized_conv

__all__ = [
    "average_pool",
    "col2im",
    "conv",
    "conv2d",
    "conv_integer",
    "conv_transpose",
    "im2col",
    "lp_pool",
    "max_pool",
    "max_pool_grad",
    "pad",
    "pad_grad",
    "pad_shape",
    "quantized_average_pool",
    "quantized_conv",
]
