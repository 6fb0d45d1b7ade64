"""The steps of a rewrite: plan, write, prove, and only then let the output appear."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from padtool._analysis.sites import Site
from padtool._core.errors import PadtoolError
from padtool._core.notes import Note
from padtool._core.parsing import Shapes
from padtool._formats.model import Model
from padtool._formats.opening import opened, path_of, text_for
from padtool._graph.graph import Node
from padtool._io.files import Piece, Source, is_same_file
from padtool._io.staging import staging
from padtool._rewrite.advice import judged
from padtool._rewrite.passes import Passes
from padtool._rewrite.plan import NO_FORM, NOT_SELECTED
from padtool._rewrite.recipes import Recipe
from padtool._rewrite.records import Change, Kept
from padtool._targets.rules import Target
from padtool._targets.site_info import Judgement

if TYPE_CHECKING:
    from padtool._formats.opening import ModelLike


def destination(
    path: str | None, output: str | os.PathLike[str] | None, in_place: bool, original: str | None
) -> str | None:
    """`original` is that of --like."""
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
    if path and is_same_file(Path(path), Path(output)):
        raise PadtoolError("the output is the input; use --in-place to replace it")
    if original and is_same_file(Path(original), Path(output)):
        raise PadtoolError("the output is the original that --like names; name another file")
    return os.fspath(output)


def refusals(kept: Sequence[Kept]) -> list[Kept]:
    """What makes a strict rewrite write nothing."""
    return [site for site in kept if site.code != NOT_SELECTED.code]


@dataclass(frozen=True)
class Request:
    """What a rewrite is to do, and where its result goes."""

    recipe: Recipe
    shapes: Shapes
    patterns: Sequence[str]
    """Of --only."""
    target: Target | None
    output: str | None
    strict: bool
    dry_run: bool


@dataclass(frozen=True)
class RewriteOutcome:
    """What a rewrite did, with the model as it was and as it is now."""

    before: Model
    after: Model
    successors: Callable[[], Iterable[tuple[Site, Site | None]]]
    """Pairs each site with what has become of it."""
    output: str | None
    """None if nothing is written."""
    changed: list[Change]
    kept: list[Kept]
    judgement: Judgement
    """What the target, if there is one, makes of the result."""
    content: bytes | Callable[[], bytes]
    """The new model, or what reads it from the disk."""


@contextmanager
def rewriting(model: ModelLike, request: Request) -> Iterator[RewriteOutcome]:
    """Both models can be read inside the block. The output appears if that ends without error."""
    output = None if request.dry_run else request.output
    with ExitStack() as stack:
        # Entered first and so left last: the input is closed before the output replaces it.
        stage = stack.enter_context(staging(Path(output))) if output else None
        source = stack.enter_context(opened(model))
        passes = Passes(source, request.shapes, request.patterns)
        request.recipe(passes)
        passes.write_shapes()
        pieces, before = passes.pieces, passes.original
        # From the new file, so that a check of that file cannot disagree.
        judgement = Judgement({}, {})
        if request.target:
            judgement = judged(passes.source, {}, passes.model, request.target)
        kept = _kept(passes, judgement) if request.target else _as_kept(passes.reasons().items())
        is_untouched = output == path_of(model) and pieces == [range(len(source.data))]
        if request.strict and refusals(kept):
            output = None
        if stage and output and not is_untouched:
            # Text is known to read back as the model that was proved.
            text = text_for(Path(output), source, pieces)
            stage.write([text] if text else source.blocks(pieces))
            stage.bring_data(source.path, before.data_files)
        content = _content(source, pieces, output, is_wanted=not (request.dry_run or stage))
        yield RewriteOutcome(
            before,
            passes.model,
            passes.successors,
            output,
            passes.changed,
            kept,
            judgement,
            content,
        )


def _as_kept(reasons: Iterable[tuple[Node, Note]]) -> list[Kept]:
    return [Kept(node.name, why.code, why.message) for node, why in reasons]


def _kept(passes: Passes, judgement: Judgement) -> list[Kept]:
    """Each site that still breaks a rule, with those rules and the reason."""
    reasons, kept = passes.reasons(), []
    for node, findings in judgement.findings_at.items():
        origin = passes.origin(node)
        why = reasons.get(origin, NO_FORM if passes.is_selected(origin) else NOT_SELECTED)
        rules = [] if why == NOT_SELECTED else [finding.message for finding in findings]
        # A Pad that was added for an operator goes by its own name.
        name = origin.name if origin.op_name == node.op_name else node.name
        kept.append(Kept(name, why.code, " ".join([*rules, why.message])))
    return kept


def _content(
    source: Source, pieces: Sequence[Piece], output: str | None, is_wanted: bool
) -> bytes | Callable[[], bytes]:
    """The new model, or a way to get it that costs no memory until someone asks."""
    if output:
        return partial(_read_output, Path(output).absolute())
    if is_wanted or not source.path:
        return source.joined(pieces)
    return partial(_join_from_input, source.path.absolute(), pieces, _stamp(source.path))


def _read_output(path: Path) -> bytes:
    with opened(path) as source:
        return source.data[:]


def _join_from_input(path: Path, pieces: Sequence[Piece], stamp: Hashable) -> bytes:
    with opened(path) as source:
        if _stamp(path) != stamp:
            raise PadtoolError(f"{path} has changed since the dry run; rewrite it again")
        return source.joined(pieces)


def _stamp(path: Path) -> Hashable:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
