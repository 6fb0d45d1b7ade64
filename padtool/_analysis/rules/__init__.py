"""One rule for each operator: its output shapes, what it needs to run, and where its axes go.

Windows and Pads are sites, so their facts come from `windows.py` and `pads.py` with the site.
"""

# Importing a module registers its rules.
from padtool._analysis.rules import elementwise, frames, layout, products, resize, slices
from padtool._analysis.rules.facts import facts_of, is_misfit

__all__ = [
    "elementwise",
    "facts_of",
    "frames",
    "is_misfit",
    "layout",
    "products",
    "resize",
    "slices",
]
