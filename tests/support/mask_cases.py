"""Checks the planner of `mask` alone. The real runtimes judge, so padtool's proof is left out."""

from collections import Counter

from padtool._core.lengths import LONG_INPUTS
from padtool._formats import read
from padtool._io.files import Source
from padtool._transform.mask.plan import plan_mask
from support.masking import assert_fixed, assert_masks, in_batches, noise
from support.stored import operator_names


def as_bytes(model):
    return model if isinstance(model, bytes) else model.SerializeToString()


def masked(model, shape=None, axes=()):
    source = Source(as_bytes(model))
    opened = read(source, {}, assumed=LONG_INPUTS)
    shapes = shape if isinstance(shape, dict) else {"": shape} if shape else {}
    patch, _ = plan_mask(opened, axes, {name: tuple(size) for name, size in shapes.items()})
    return source.joined(opened.write(patch))


def planned(model, shape=None):
    """Counts the operators of the masked model."""
    return Counter(operator_names(masked(model, shape)))


def assert_exact(model, sizes, ways=("dynamic", "batch", "single"), channels=4):
    """Runs items of these sizes, padded to the first: at any shape, and at two fixed ones."""
    content = as_bytes(model)
    items = [{"x": noise((1, channels, *size))} for size in sizes]
    for way in ways:
        shape = [1 if way == "single" else 3, channels, *sizes[0]]
        new = masked(content, None if way == "dynamic" else shape)
        if way != "dynamic":
            assert_fixed(new)
        assert_masks(content, new, [({"x": shape}, s) for s in in_batches(items, shape[0])])
