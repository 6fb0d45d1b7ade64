"""The steps of a rewrite: plan, write, prove, and only then let the output appear."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from padtool._errors import PadtoolError
from padtool._files import Source, open_source, staging
from padtool._html.book import Book
from padtool._opening import is_proto, opened, path_of, read
from padtool._plan.changes import changes
from padtool._plan.whole import NOT_SELECTED, Plan
from padtool._results import Kept, Rewritten
from padtool._sites import Model, Piece, Shapes
from padtool._targets.checking import judged
from padtool._targets.rules import Target

if TYPE_CHECKING:
    from padtool._opening import ModelLike


def destination(
    path: str | None, output: str | os.PathLike[str] | None, in_place: bool
) -> str | None:
    if in_place:
        if output is not None or path is None:
            raise PadtoolError("in_place needs a model given as a path, and no output")
        return path
    if output is None:
        return None
    if not isinstance(output, str | os.PathLike) or not os.fspath(output):
        raise PadtoolError(f"the output must be a file name, not {output!r}")
    if os.fspath(output).endswith(("/", os.sep)):
        raise PadtoolError(f"cannot write {output}: it is a folder; name a file")
    if path and os.path.exists(path) and os.path.exists(output) and os.path.samefile(path, output):
        raise PadtoolError("the output is the input; use --in-place to replace it")
    return os.fspath(output)


def refusals(result: Rewritten) -> list[Kept]:
    """What makes a strict rewrite write nothing."""
    return [kept for kept in result.kept if kept.code != NOT_SELECTED.code]


def rewrite(
    model: ModelLike,
    planner: Callable[[Model], Plan],
    pins: Shapes,
    target: Target | None,
    output: str | None,
    strict: bool,
    book: Book | None,
) -> Rewritten:
    with ExitStack() as stack:
        # Entered first and so left last: the input is closed before the output replaces it.
        stage = stack.enter_context(staging(Path(output))) if output else None
        source = stack.enter_context(opened(model))
        before, plan, is_settled = _plan(source, pins, planner)
        result = Rewritten(
            path_of(model),
            output,
            changes(before, plan),
            [Kept(site.name, why.code, why.message) for site, why in plan.kept],
            target.name if target else None,
            [],
            Path(output or "").absolute(),
            is_proto(model),
            source.path and source.path.absolute(),
            tuple(before.data_files),
        )
        whole: list[Piece] = [range(len(source.data))]
        pieces = before.write(plan.edits) if plan.edits or pins else whole
        if not stage or (strict and refusals(result)):
            content = source.joined(pieces)
            result, written = replace(result, output=None, _content=content), Source(content)
        elif output == result.path and pieces == whole:
            written = source
        else:
            written = stack.enter_context(open_source(stage.write(source.blocks(pieces))))
            if source.path:
                stage.bring_data(source.path, before.data_files)
        if plan.edits or pieces != whole:
            from padtool._proof import prove

            after = prove(before, written.data, source.path, plan.edits)
        else:
            after = before if is_settled else read(source, pins)
        if target:
            # From the written file, so that a check of that file cannot disagree.
            result = replace(result, findings=judged(target, after.sites)[0])
            if result.findings and not result.kept:
                first = result.findings[0]
                raise PadtoolError(
                    f"nothing was written, since {first.name} would still break the rule "
                    f"{first.rule}, against padtool's forecast; choose a form with --to"
                )
        if book:
            book.rewritten(result, before, after, target)
    return result


def _plan(
    source: Source, pins: Shapes, planner: Callable[[Model], Plan]
) -> tuple[Model, Plan, bool]:
    """A site that stays may give another size in some runtime, so no later edit relies on it.

    Also tells whether there is no such site.
    """
    unsettled: frozenset[Hashable] = frozenset()
    while True:
        model = read(source, pins, unsettled)
        plan = planner(model)
        edited = {edit.site for edit in plan.edits if not edit.spelling.window.axes[0].is_same}
        found = {site.key for site in model.sites if site.size_in_dispute and site not in edited}
        if found <= unsettled:
            return model, plan, not unsettled
        unsettled |= found
