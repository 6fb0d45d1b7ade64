"""The reference executor: window operators on numpy arrays with one to three spatial axes.

`padding` is an int, one int for each axis, a `PadDim`, "same" or "valid". `layout` is
"channels_first" or "channels_last".
"""

from padtool.ops._pad import pad, pad_grad, pad_shape
from padtool.ops._quantized import conv_integer, quantized_average_pool, quantized_conv
from padtool.ops._windows import (
    average_pool,
    col2im,
    conv,
    conv2d,
    conv_transpose,
    im2col,
    lp_pool,
    max_pool,
    max_pool_grad,
)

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
