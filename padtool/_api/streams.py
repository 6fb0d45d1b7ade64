"""The public function `stream`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, overload

from padtool._api import PathLike, model_file
from padtool._core.errors import PadtoolError
from padtool._core.geometry import integers
from padtool._core.limits import LARGEST_CHUNK
from padtool._core.parsing import (
    LARGEST_LENGTH,
    AxesLike,
    ShapesLike,
    as_axes,
    as_shapes,
    shape_words,
)
from padtool._io.ledger import guarded
from padtool._io.report_file import ReportFile
from padtool._report.next_steps import after_stream, as_argument
from padtool._report.text import command
from padtool._results.streams import Streamed, stream_report

if TYPE_CHECKING:
    from onnx import ModelProto

    from padtool._formats.opening import ModelLike, OnnxObject


@overload
def stream(
    model: OnnxObject,
    chunk: int,
    axis: AxesLike = ...,
    shapes: ShapesLike = ...,
    output: PathLike | None = ...,
    *,
    multiple: int | None = ...,
    html: PathLike | None = ...,
) -> Streamed[ModelProto]: ...
@overload
def stream(
    model: PathLike | bytes,
    chunk: int,
    axis: AxesLike = ...,
    shapes: ShapesLike = ...,
    output: PathLike | None = ...,
    *,
    multiple: int | None = ...,
    html: PathLike | None = ...,
) -> Streamed[bytes]: ...
@guarded()
def stream(
    model: ModelLike,
    chunk: int,
    axis: AxesLike = None,
    shapes: ShapesLike = None,
    output: PathLike | None = None,
    *,
    multiple: int | None = None,
    html: PathLike | None = None,
) -> Streamed[object]:
    """Makes a model that runs on `chunk` cells of time at once, and gives the same joined output.

    `axis` is a number, or maps input names to numbers. It may be left out if windows slide along
    one dynamic axis only. `shapes` fixes the other dynamic lengths. `multiple` promises that every
    total length is a multiple of it, which a model needs if its begin pad depends on the total.
    """
    from padtool._formats.opening import naming, path_of
    from padtool._rewrite.writing import destination, writing
    from padtool._transform.stream.steps import streaming

    (chunk,) = integers([chunk], "the cells of a chunk")
    if not 1 <= chunk <= LARGEST_CHUNK:
        raise PadtoolError(f"a chunk must have from 1 to {LARGEST_CHUNK:,} cells, not {chunk}")
    (multiple,) = integers([1 if multiple is None else multiple], "the multiple of the totals")
    if not 1 <= multiple <= LARGEST_LENGTH:
        raise PadtoolError(f"--multiple must be from 1 to {LARGEST_LENGTH:,}, not {multiple}")
    path, axes, given = path_of(model), as_axes(axis), as_shapes(shapes)
    page = None if html is None else ReportFile(html)
    with naming(path), writing(model, destination(path, output, None)) as file:
        # The file names no path, so that it is the same wherever it is made.
        before, pieces, found, notes = streaming(
            file.source,
            chunk,
            multiple,
            axes,
            given,
            lambda each: json.dumps(stream_report(None, None, each)),
        )
        content = file.put(pieces, before)
    if page:
        from padtool._report.html.stream_page import stream_page

        words = [as_argument(path or "MODEL"), "-o", as_argument(file.path or "OUT")]
        words += ("--chunk", str(chunk), *shape_words(given, "T"))
        words += (w for name, at in axes.items() for w in ("--axis", f"{name}={at}".lstrip("=")))
        if multiple > 1:
            words += "--multiple", str(multiple)
        page.write(
            stream_page(command("stream", *words), found, notes, after_stream(path, file.path))
        )
    new = model_file(model, content, before)
    return Streamed(**vars(found), path=path, output=file.path, notes=notes, _file=new)
