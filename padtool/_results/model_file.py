"""The new model that `rewrite`, `fit` and `stream` give."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar, cast

from padtool._io.files import Source, fingerprint
from padtool._io.ledger import Ledger, guarded
from padtool._io.staging import output_path, staging

ModelType = TypeVar("ModelType", covariant=True)


@dataclass(frozen=True)
class ModelFile:
    content: bytes | Callable[[], bytes]
    """The new model, or what reads it from the disk."""
    as_proto: bool
    beside: Path | None
    """The file beside which the external data lies."""
    data_files: Mapping[str, int]
    fingerprints: Mapping[Path, Hashable]
    """Of the external data that was proved."""
    ledger: Ledger
    """What the command read, which `save` must not harm either."""

    def read(self) -> bytes:
        return self.content if isinstance(self.content, bytes) else self.content()


class WithModel(Generic[ModelType]):
    """A result that holds a new model."""

    _file: ModelFile

    @cached_property
    def model(self) -> ModelType:
        """Bytes if a path or bytes were given, else a ModelProto."""
        if not self._file.as_proto:
            return cast(ModelType, self._file.read())
        from onnx import ModelProto

        return cast(ModelType, ModelProto.FromString(self._file.read()))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the new model whole or not at all, with its external data beside it."""
        from padtool._formats.opening import text_for
        from padtool._rewrite.writing import changed_since

        file, output = self._file, output_path(path, "the output")
        content = file.read()
        with guarded(file.ledger.for_saving()), staging(output) as stage:
            for data, proved in file.fingerprints.items():
                if fingerprint(data) != proved:
                    raise changed_since(data)
            stage.write([text_for(output, Source(content), [content]) or content])
            stage.bring_data(file.beside, file.data_files)
