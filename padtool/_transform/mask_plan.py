"""The planner of `mask`."""

from padtool._transform.mask.plan import plan_mask

__all__ = ["plan_mask"]
