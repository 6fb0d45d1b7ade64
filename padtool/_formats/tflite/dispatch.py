"""Where a model that LiteRT compiled ahead of time says that its bytecode lies.

Each DISPATCH_OP gives a position in the file. A manifest in the metadata may repeat it, with the
operator's index. Both are flexbuffers, whose numbers LiteRT makes wide enough to change in place.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from padtool._core.errors import PadtoolError
from padtool._formats.tflite.file import File
from padtool._formats.tflite.flexbuffer import Item, root
from padtool._formats.tflite.table import Damaged, Number, Reading

OPERATOR = "CUSTOM:DISPATCH_OP"
OFFSET_KEY = b"bytecode_offset"
_MANIFEST, _ANY_MANIFEST = "LiteRtDispatchBytecodeManifestV1", "LiteRtDispatchBytecodeManifest"
_FIRST_LAYOUT = b"<npu_byte_code>"
"""How the metadata starts in which LiteRT's first compilers wrote the position as text."""
_FREE_READS, _READS_PER_BYTE = 1 << 16, 8


class Bytecode(NamedTuple):
    offset: Number
    size: int
    operator: tuple[int, Number] | None = None
    """In the manifest: the subgraph, and the operator's index in it."""

    @property
    def span(self) -> range:
        """Offsets 0 and 1 are placeholders."""
        start = self.offset.value
        return range(start, start + self.size) if start > 1 else range(0)


def bytecodes(file: File) -> list[Bytecode]:
    try:
        reading = Reading(_FREE_READS + _READS_PER_BYTE * len(file.data))
        return [*_of_operators(file, reading), *_of_manifests(file, reading)]
    except Damaged as error:
        raise PadtoolError(
            "a rewrite would move this model's compiled bytecode, and padtool cannot update "
            f"its position ({error}); rewrite the model before compiling it"
        ) from None


def _of_operators(file: File, reading: Reading) -> Iterator[Bytecode]:
    for subgraph in file.subgraphs:
        for operator in subgraph.operators:
            if operator.code.name == OPERATOR:
                for options in operator.custom_options:
                    yield bytecode_of(root(file.data, options, reading))


def _of_manifests(file: File, reading: Reading) -> Iterator[Bytecode]:
    for table, name in file.metadata:
        span = file.metadata_span(table)
        if name == _MANIFEST:
            for entry in root(file.data, span, reading)[b"entries"].items():
                operator = entry[b"subgraph_index"].number().value, entry[b"op_index"].number()
                yield bytecode_of(entry)._replace(operator=operator)
        elif name.startswith(_ANY_MANIFEST) or _is_first_layout(file, span):
            raise Damaged(f"the metadata {name!r} has a layout that padtool does not know")


def _is_first_layout(file: File, span: range) -> bool:
    head = span[: len(_FIRST_LAYOUT)]
    return file.data[head.start : head.stop] == _FIRST_LAYOUT


def bytecode_of(entry: Item) -> Bytecode:
    return Bytecode(entry[OFFSET_KEY].number(), entry[b"bytecode_size"].number().value)
