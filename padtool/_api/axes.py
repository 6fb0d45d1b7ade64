"""The public functions that follow an input's axes: `field` and `fit`."""

from __future__ import annotations

from typing import TYPE_CHECKING, overload

from padtool._api import PathLike, model_file, reading
from padtool._core.errors import PadtoolError
from padtool._core.lengths import LONG_INPUTS
from padtool._core.parsing import ShapesLike, as_shapes, shape_words
from padtool._core.words import listed
from padtool._io.ledger import guarded
from padtool._io.report_file import ReportFile
from padtool._report.next_steps import IN_MEMORY, NextStep, after_field, after_fit, as_argument
from padtool._report.text import command
from padtool._results.axes import FieldReport, Fitted
from padtool._transform.fit.records import FIT_MODES

if TYPE_CHECKING:
    from onnx import ModelProto

    from padtool._formats.opening import ModelLike, OnnxObject


def field(
    model: ModelLike, shapes: ShapesLike = None, *, html: PathLike | None = None
) -> FieldReport:
    """Tells what a model sees along each axis: its receptive field, halo and the sizes that work.

    It runs no data. `report.tiles` cuts a large input into tiles that leave no seam.
    """
    return field_with_steps(model, shapes, html)[0]


@guarded()
def field_with_steps(
    model: ModelLike, shapes: ShapesLike, html: PathLike | None
) -> tuple[FieldReport, list[NextStep]]:
    from padtool._analysis.axes.figures import details
    from padtool._analysis.axes.survey import Survey
    from padtool._transform.fit.advice import shapes_for_fit

    page, given = None if html is None else ReportFile(html), as_shapes(shapes)
    with reading(model, given, assumed=LONG_INPUTS) as (path, _, parsed):
        survey = Survey(parsed.analysis)
        survey.check_ranks()
        axes, fit = details(survey), shapes_for_fit(parsed, survey)
        ports = len(survey.inputs), len(survey.graph.outputs)
    steps = list(after_field(path, axes, given, fit, ports == (1, 1))) if path else []
    if page:
        from padtool._report.html.field_page import field_page

        ran = command("field", as_argument(path or "MODEL"), *shape_words(given))
        page.write(field_page(ran, axes, steps if path else [IN_MEMORY]))
    return FieldReport(path, [axis.figures for axis in axes], axes, ports), steps


@overload
def fit(
    model: OnnxObject,
    mode: str = ...,
    shapes: ShapesLike = ...,
    output: PathLike | None = ...,
    *,
    in_place: bool = ...,
    html: PathLike | None = ...,
) -> Fitted[ModelProto]: ...
@overload
def fit(
    model: PathLike | bytes,
    mode: str = ...,
    shapes: ShapesLike = ...,
    output: PathLike | None = ...,
    *,
    in_place: bool = ...,
    html: PathLike | None = ...,
) -> Fitted[bytes]: ...
@guarded()
def fit(
    model: ModelLike,
    mode: str = "constant",
    shapes: ShapesLike = None,
    output: PathLike | None = None,
    *,
    in_place: bool = False,
    html: PathLike | None = None,
) -> Fitted[object]:
    """Makes a model run at every size: it pads each input's end, and crops the outputs back.

    `mode` is constant, reflect or edge. With `shapes` the new model takes those alone, and its Pad
    and crop are constants. No file is written without `output` or `in_place`.
    """
    from padtool._formats.opening import naming, path_of
    from padtool._rewrite.writing import destination, writing
    from padtool._transform.fit.steps import fitted

    if not (known := next((each for each in FIT_MODES if each == str(mode).lower()), None)):
        raise PadtoolError(f"unknown mode {mode!r}: use {listed(FIT_MODES, 'or')}")
    path = path_of(model)
    page = None if html is None else ReportFile(html)
    with naming(path), writing(model, destination(path, output, in_place)) as file:
        before, pieces, axes, notes = fitted(file.source, as_shapes(shapes), known)
        content = file.put(pieces, before)
    if page:
        from padtool._report.html.fit_page import fit_page

        where = ["--in-place"] if in_place else ["-o", as_argument(file.path or "OUT")]
        flags = *where, "--mode", known, *shape_words(as_shapes(shapes))
        ran = command("fit", as_argument(path or "MODEL"), *flags)
        page.write(fit_page(ran, axes, known, notes, after_fit(file.path)))
    return Fitted(path, file.path, known, axes, notes, model_file(model, content, before))
