"""Plans again until no edit relies on a size that runtimes dispute."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from padtool._analysis.sites import WindowSite
from padtool._core.parsing import Shapes
from padtool._formats.model import Model
from padtool._formats.opening import read
from padtool._io.files import Source
from padtool._rewrite.plan import Plan


def settled_plan(
    source: Source, shapes: Shapes, planner: Callable[[Model], Plan], model: Model | None = None
) -> tuple[Model, Plan]:
    """A site that stays may give another size in some runtime, so no later edit relies on it.

    `model` saves the first reading.
    """
    unsettled: frozenset[Hashable] = frozenset()
    model = model or read(source, shapes)
    while True:
        plan = planner(model)
        edited = {edit.site for edit in plan.edits if not edit.spelling.window.axes[0].is_same}
        replaced = plan.patch.replaced
        found = {
            site.node.key
            for site in model.sites
            if isinstance(site, WindowSite) and site not in edited and site.node not in replaced
            if site.layer.review.output_size == "disputed until rewritten"
        }
        if found <= unsettled:
            return model, plan
        unsettled |= found
        model = read(source, shapes, unsettled)
