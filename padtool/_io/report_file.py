"""The file that --html names: checked before the work begins, and written after it."""

from __future__ import annotations

import os

from padtool._core.errors import PadtoolError
from padtool._core.names import ONNX_TEXT_FORMATS
from padtool._io.files import real_path
from padtool._io.ledger import current
from padtool._io.staging import Staging, output_path, staging

_MODEL_SUFFIXES = (".onnx", ".tflite", ".lite", *ONNX_TEXT_FORMATS)


class ReportFile:
    """A path that can be written."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self._path = output_path(name, "--html")
        current().claim(self._path)
        # `inspect --html *.onnx` would otherwise cost the first model.
        if real_path(self._path).suffix.lower() in _MODEL_SUFFIXES:
            raise PadtoolError(f"{name} is a model's name; give --html a name such as page.html")
        self._try_writing()

    def write(self, text: str) -> None:
        with staging(self._path) as stage:
            stage.write([text.encode()])

    def _try_writing(self) -> None:
        """A page that cannot be written must stop a rewrite before that writes its model."""
        trial = Staging(self._path)
        try:
            trial.write([])
        except OSError as error:
            raise PadtoolError(f"cannot write {self._path}: {error.strerror}") from None
        finally:
            trial.discard()
