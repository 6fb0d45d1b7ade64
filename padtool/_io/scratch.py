"""Keeps large arrays in mapped files that have no name, so that nothing can leave them behind."""

from __future__ import annotations

import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from padtool._core.byte_counts import bytes_text
from padtool._core.errors import PadtoolError
from padtool.ops._arguments import Array


class Scratch:
    """The folder whose disk holds the arrays. Without one, it is the system's temporary folder."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = Path(tempfile.gettempdir() if folder is None else folder)
        if not os.path.isdir(self.folder):
            raise self._refusal("it is not a folder")
        self.taken = 0
        """The bytes of all arrays that it has made."""

    def require(self, size: int) -> None:
        """Raises unless this many bytes are free. Call it before the work begins."""
        if size > (free := shutil.disk_usage(self.folder).free):
            raise self._refusal(f"the run needs {bytes_text(size)}, and {bytes_text(free)} is free")

    def array(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        """Makes an array of zeros. Its file is private, and goes when the last view of it does."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if not size:
            return np.zeros(shape, dtype)
        try:
            with tempfile.TemporaryFile(dir=self.folder) as file:
                # On a full disk, a write to a mapped page without a block would kill the process.
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, size)
                file.truncate(size)
                self.taken += size
                return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), size))
        except OSError as error:
            raise self._refusal(str(error.strerror)) from None

    def _refusal(self, reason: str) -> PadtoolError:
        return PadtoolError(
            f"cannot keep scratch files in {self.folder}: {reason}; name another with --scratch"
        )
