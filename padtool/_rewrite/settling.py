# forwards
# ruff: noqa
from typing import Any

from padtool._rewrite import plan as plans


def settled_plan(*given: Any) -> tuple[Any, Any]:
    plan: Any = plans.settled_plan(*given)
    plan.edits = plan.replacements
    return plan.model, plan
