"""The tensors of a masked model."""

from padtool._transform.mask.batch import Batch

__all__ = ["Batch"]
