"""Proves a rewrite: the written model, read back, must compute each site as the original does.

It uses none of the planner's padding arithmetic, and none of its value ranges.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from pathlib import Path

from padtool._analysis.analysis import Analysis
from padtool._analysis.pad_chain import PadChain, chain_between
from padtool._analysis.sites import PadSite, Site, UnreadSite, WindowSite
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Remainders, contradict
from padtool._core.lengths import known
from padtool._core.limits import LONGEST_PERIOD
from padtool._formats import read_model
from padtool._formats.model import Edit, Model
from padtool._graph.graph import Node
from padtool._graph.operators import Input, Reshaping
from padtool._io.files import Buffer
from padtool._proof import reference
from padtool._proof.records import NotComparable
from padtool._proof.wiring import is_wired_alike, parameters
from padtool._rewrite.plan import Plan
from padtool._rewrite.replacement_proof import replacement_problem
from padtool._verify.comparer import Comparer


def prove(before: Model, written: Buffer, path: Path | None, plan: Plan) -> Model:
    """Raises unless `written` is `before` with exactly this plan carried out. Returns it, read."""
    try:
        after = read_model(written, path, {})
    except PadtoolError as error:
        raise _failure(f"the result cannot be read back ({error})") from None
    edits = [
        e.edit
        for e in plan.replacements
        if e.edit and not e.bypassed and not any(n.code == "kernel_grown" for n in e.change.notes)
    ]
    if len(edits) == len(plan.replacements) and not hasattr(plan, "is_cure"):
        _prove_edits(before, after, edits)
    elif problem := replacement_problem(before, after, plan):
        raise _failure(problem)
    return after


def _prove_edits(before: Model, after: Model, edits: Sequence[Edit]) -> None:
    old, new = ([s for s in model.sites if not isinstance(s, PadSite)] for model in (before, after))
    if len(old) != len(new):
        raise _failure(f"the model had {len(old)} window operators and would have {len(new)}")
    _check_sizes(before.analysis, edits)
    edited: dict[Site, Edit] = {edit.site: edit for edit in edits}
    comparer = Comparer("the original", "the rewrite")
    is_rewired = any(
        edit.absorbs
        or (edit.spelling.adds_pad and not edit.absorbs and before.fused_dequantize(edit.site))
        for edit in edits
    )
    chains: list[tuple[PadChain, PadChain]] = []
    followed: set[Hashable] = set()
    for was, now in zip(old, new, strict=True):
        edit = edited.get(was)
        try:
            if edit:
                chains.append(_chains(before, edit, after, now, followed))
                problem = _chain_problem(*chains[-1], comparer)
            else:
                problem = None if _is_unchanged(was, now) else "a site changed that was to stay"
        except (NotComparable, PadtoolError) as error:
            problem = str(error)
        if problem:
            raise _failure(f"at {was.name}, {problem}")
    if is_rewired and not is_wired_alike(chains):
        raise _failure("an operator outside the rewritten sites would read another tensor")


def _failure(problem: str) -> PadtoolError:
    return PadtoolError(
        f"the proof failed, so nothing was written: {problem}. "
        "The model is invalid there, or padtool is at fault; --only can leave the site out"
    )


def _check_sizes(analysis: Analysis, edits: Sequence[Edit]) -> None:
    """The edits rely on the sizes that earlier windows give, and on the remainders of lengths."""
    _check_window_sizes(analysis)
    if not any(isinstance(size, Remainders) for edit in edits for size in edit.size):
        return
    # At a fixed size no remainder takes part, so a few such sizes are an independent sample.
    for length in range(LONGEST_PERIOD, LONGEST_PERIOD + 4):
        sizes = {tensor: analysis.values[tensor].size for tensor, _, _ in analysis.graph.inputs}
        pinned = {
            t: tuple(n or length for n in size) for t, size in sizes.items() if size is not None
        }
        fixed = Analysis(analysis.graph, pinned)
        _check_window_sizes(fixed)
        for edit in edits:
            site = fixed.site_of[edit.site.node]
            for claimed, found in zip(edit.site.layer.size, site.input_size or (), strict=False):
                if isinstance(claimed, Remainders) and found is not None and found not in claimed:
                    raise _failure(f"at {site.name}, the input can have a length of {found}")


def _check_window_sizes(analysis: Analysis) -> None:
    layers = {site.layer: site for site in reversed(analysis.sites) if isinstance(site, WindowSite)}
    for layer, site in layers.items():
        if isinstance(layer.op.output_shape, Input):
            continue
        for axis, (size, output) in layer.window.over(
            list(zip(layer.size, layer.output_size, strict=True))
        ):
            if isinstance(size, int) and output not in (None, reference.output_length(axis, size)):
                raise _failure(f"at {site.name}, an input of {size} does not give {output} cells")


def _is_unchanged(was: WindowSite | UnreadSite, now: WindowSite | UnreadSite) -> bool:
    if (
        isinstance(was, WindowSite)
        and isinstance(now, WindowSite)
        and (was.window, was.fill) != (now.window, now.fill)
    ):
        return False
    return (was.op_name, was.spelling) == (now.op_name, now.spelling)


def _chains(
    before: Model, edit: Edit, after: Model, now: WindowSite | UnreadSite, followed: set[Hashable]
) -> tuple[PadChain, PadChain]:
    if isinstance(now, UnreadSite) or now.obstacle:
        raise NotComparable(now.obstacle.message if now.obstacle else "")
    if now.implicit and now.spelling != edit.spelling.window.mode:
        raise NotComparable("the pads are still implicit")
    site, absorbs = edit.site, edit.absorbs
    source, sink = (absorbs.source, absorbs.sink) if absorbs else (site.data, site.output)
    if (
        dequantize := (
            edit.spelling.adds_pad and not edit.absorbs and before.fused_dequantize(edit.site)
        )
    ) and dequantize.data:
        source = dequantize.data
    new = chain_between(after.analysis, now, source.key, sink.key, followed)
    if after.abilities.relies_on_stored_shapes:
        cropped = [now.node, *new.crop.slices] if new.crop.slices else []
        for node in (*(link.node for link in new.links), *cropped):
            if node.output and not after.analysis.is_stored_truly(node.output):
                raise NotComparable(f"the shape stored for '{node.output.name}' is wrong")
    return chain_between(before.analysis, site, source.key, sink.key), new


def _chain_problem(old: PadChain, new: PadChain, comparer: Comparer) -> str | None:
    if (new.source.key, new.sink.key) != (old.source.key, old.sink.key):
        return "the new operators do not lead from the site's input to its output"
    if _settings(old) != _settings(new):
        return "something other than the padding changed"
    if contradict(known(old.size), known(new.size)):
        return "the input size changed"
    if _reshapes(old) and [n == 1 for n in old.size] != [n == 1 for n in new.size]:
        return "a new reshape puts the axes elsewhere"
    # A length counts as fixed only if the written file fixes it too.
    sizes = zip(old.size, new.size, strict=True)
    return comparer.difference(
        old, new, tuple(None if isinstance(a, int) and a != b else a for a, b in sizes)
    )


def _reshapes(chain: PadChain) -> list[Node]:
    """In a chain they only add and drop axes of length 1, whatever their operands are."""
    return [node for node in chain.passed if isinstance(node.op, Reshaping)]


def _settings(chain: PadChain) -> Hashable:
    """All about its operators that is not padding."""
    operators = tuple(
        (node.settings(), *(tensor.key if tensor else None for tensor in parameters(node)))
        for node in (chain.site.node, *chain.passed)
        if node not in _reshapes(chain)
    )
    outputs = tuple(tensor.key for tensor in chain.crop.outputs)
    return operators, outputs, bool(chain.padding) and chain.site.uses_indices
