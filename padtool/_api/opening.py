"""Opens what a public function reads and writes: its model, its output and its page."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from padtool._api.results import ModelFile
from padtool._core.lengths import NOTHING, Assumptions
from padtool._core.parsing import ShapesLike, as_shapes
from padtool._io.files import data_path, fingerprint
from padtool._io.ledger import current, guarded

if TYPE_CHECKING:
    from padtool._formats import ModelLike
    from padtool._formats.model import Model
    from padtool._io.files import Source
    from padtool._report.html.page import Page
    from padtool._rewrite.output import Output

PathLike = str | os.PathLike[str]


@contextmanager
def reporting(
    html: PathLike | None, names: Sequence[str] = (), failures: Sequence[str] = ()
) -> Iterator[Page | None]:
    """Guards a command's inputs. Gives its page, if any, and writes that unless the block fails.

    `names` are several models and folders as they were typed. `failures` is read at the end.
    """
    with guarded():
        if html is None:
            yield None
            return
        from padtool._report.html.page import Page

        page = Page(html, names)
        yield page
        page.write(failures)


@contextmanager
def reading(
    model: ModelLike, shapes: ShapesLike, assumed: Assumptions = NOTHING, for_target: bool = False
) -> Iterator[tuple[str | None, Source, Model]]:
    """Gives a model's path, if any, its bytes and the parsed model. Errors in the block name it."""
    from padtool._analysis.input_shapes import check_operands_fit
    from padtool._formats import naming, opened, path_of, read

    with naming(path_of(model)), opened(model) as source:
        parsed = read(source, as_shapes(shapes), assumed=assumed)
        check_operands_fit(parsed.analysis, may_be_rewritten=for_target)
        yield path_of(model), source, parsed


@contextmanager
def changing(model: ModelLike, output: PathLike | None, in_place: bool | None) -> Iterator[Output]:
    """Opens a model and claims the file for the new one. Errors in the block name the model.

    `in_place` is None for a command without that flag.
    """
    from padtool._formats import naming, path_of
    from padtool._rewrite.output import destination, writing

    path = path_of(model)
    with naming(path), writing(model, destination(path, output, in_place)) as file:
        yield file


def model_file(model: ModelLike, content: bytes | Callable[[], bytes], before: Model) -> ModelFile:
    from padtool._formats import is_onnx_object, path_of

    path = path_of(model)
    beside = Path(path).absolute() if path else None
    data = [data_path(beside, name) for name in before.data_files] if beside else []
    proved = {file: fingerprint(file) for file in data}
    return ModelFile(content, is_onnx_object(model), beside, before.data_files, proved, current())
