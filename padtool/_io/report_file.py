"""The file that --html names: checked before the work begins, and written after it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from padtool._core.errors import PadtoolError
from padtool._core.names import ONNX_TEXT_FORMATS
from padtool._io.files import data_path, real_path
from padtool._io.ledger import current
from padtool._io.staging import Staging, output_path, staging

_MODEL_SUFFIXES = (".onnx", ".tflite", ".lite", *ONNX_TEXT_FORMATS)


class ReportFile:
    """A path that can be written."""

    def __init__(self, name: str | os.PathLike[str], protected: Iterable[object] = ()) -> None:
        self._path = output_path(name, "--html")
        self._kept = [Path(each) for each in protected if isinstance(each, str | os.PathLike)]
        current().claim(self._path)
        # `inspect --html *.onnx` would otherwise cost the first model.
        if real_path(self._path).suffix.lower() in _MODEL_SUFFIXES:
            raise PadtoolError(f"{name} is a model's name; give --html a name such as page.html")
        for each in self._kept:
            self.protect(each)
        self._try_writing()

    def protect(self, model: object, data_files: Iterable[str] = ()) -> None:
        """Refuses to replace this file or its weights beside it. What is in memory is safe."""
        if not isinstance(model, str | os.PathLike):
            return
        for file in (Path(model), *(data_path(Path(model), name) for name in data_files)):
            if os.path.realpath(file) == os.path.realpath(self._path):
                raise PadtoolError(f"the page would replace {file}; give --html another name")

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
