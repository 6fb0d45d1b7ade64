"""Names a file that is no ONNX or TFLite model, and says how to get one from it."""

from __future__ import annotations

import io
import os
import re
import shlex
import zipfile
from itertools import count
from pathlib import Path

from padtool._formats.onnx import wire
from padtool._io.files import Buffer

_HEAD = 1024
_MOST_MEMBERS_OPENED, _MOST_MEMBERS_NAMED = 200, 4
_MODEL_SUFFIXES = ".onnx", ".tflite", ".lite", ".task"

_OTHER = "not an ONNX or TFLite model"
_FROM_PYTORCH = f"{_OTHER}; load it in PyTorch and export it with torch.onnx.export"
_FROM_KERAS = f"{_OTHER}; load it in Keras and export it with `model.export(name, format='onnx')`"
_FROM_ITS_FRAMEWORK = f"{_OTHER}; load it in the framework that saved it, and export it from there"
_FROM_ITS_SOURCE = f"{_OTHER}; use the model that it was converted from"
_TF2ONNX = f"{_OTHER}; convert it with tf2onnx"

# In a description, {file} is the file, and {new} a name that nothing in the working folder has.
_BY_FIRST_BYTES = [
    (rb"version https://git-lfs", "a Git LFS pointer, not the model; run `git lfs pull`"),
    (rb".\x00\x00\x00ORTM", "an .ort file; use the ONNX model that it was made from"),
    (rb"\x80.{1,10}\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", f"a PyTorch checkpoint, {_FROM_PYTORCH}"),
    (rb"\x80[\x02-\x05]", f"a Python pickle, {_FROM_ITS_FRAMEWORK}"),
    (rb"\x89HDF", f"an HDF5 file, {_FROM_KERAS}"),
    (rb"GGUF", f"a GGUF file, {_FROM_ITS_SOURCE}"),
    (rb'.{4}\x00{4}\{"', f"a safetensors file, which holds weights alone, {_FROM_ITS_FRAMEWORK}"),
    (rb"\x93NUMPY", f"a NumPy array, {_OTHER}; name the model"),
    (rb".{4}ET\d\d", f"an ExecuTorch program, {_FROM_PYTORCH}"),
    (rb"[fp]trt", f"a TensorRT engine, {_FROM_ITS_SOURCE}"),
    (rb"7767517\s", f"an ncnn model, {_FROM_ITS_SOURCE}"),
    (rb"(<\?xml[^>]*>)?\s*<net\s", f"an OpenVINO model, {_FROM_ITS_SOURCE}"),
    (rb'\s*\{.*"(modelTopology|weightsManifest)"', f"a TensorFlow.js model, {_TF2ONNX} (--tfjs)"),
    (rb".*^layers? *\{\s*(name|type|bottom):", f"a Caffe network, {_FROM_ITS_FRAMEWORK}"),
    (rb'\s*node *\{\s*name: "[^"]*"\s*op:', f"a TensorFlow graph, {_TF2ONNX} (--graphdef)"),
    (
        rb"LITERTLM",
        "a LiteRT-LM bundle, not a model; run `pip install litert-lm-builder` and "
        "`litert-lm-peek --litertlm_file {file} --dump_files_dir {new}`, and name a .tflite "
        "file in {new}",
    ),
    (rb"\x1f\x8b\x08", "a gzip file, not a model; unpack it with `gzip -dc < {file} > {new}`"),
    (rb"BZh[1-9]", "a bzip2 file, not a model; unpack it with `bzip2 -dc < {file} > {new}`"),
    (rb"\xfd7zXZ", "an xz file, not a model; unpack it with `xz -dc < {file} > {new}`"),
    (
        rb"\x28\xb5\x2f\xfd",
        "a Zstandard file, not a model; unpack it with `zstd -dc < {file} > {new}`",
    ),
    (rb"7z\xbc\xaf\x27\x1c", "a 7-Zip archive, not a model; unpack it with `7z x -o{new} {file}`"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*(<(!--|\?xml).*)?<(!doctype|html|head|body)",
        "an HTML page, not a model; download the raw file",
    ),
]
_ONNX_TEXT = [
    (rb"(\s*#[^\n]*\n)*\s*<\s*ir_version\s*:", ".onnxtxt"),
    (rb"(\s*#[^\n]*\n)*\s*ir_version\s*:", ".textproto"),
    (rb'\s*\{.*"(ir_version|irVersion)"\s*:', ".json"),
]
_ONNX_IR_VERSION_TAG = b"\x08"
_CORE_ML_NETWORKS = frozenset([200, 201, 202, 303, 403, 500, 502])
_ZIP_FAILURES = zipfile.BadZipFile, OSError, ValueError, RuntimeError, EOFError, OverflowError


def why_unreadable(data: Buffer, path: Path | None, error: wire.Malformed) -> str:
    """Words the refusal of a file that is not TFLite, and that did not parse as ONNX."""
    head = data[:_HEAD]
    if what := what_it_is(data, path):
        return f"this is {what}"
    for start, suffix in _ONNX_TEXT:
        if re.match(start, head, re.DOTALL):
            return f"this is ONNX in a text format; to read it, name a copy that ends in {suffix}"
    if path and path.name.endswith((".onnx_data", ".onnx.data")):
        return "this is a model's external data, going by its name; name the .onnx file beside it"
    if head.startswith(_ONNX_IR_VERSION_TAG):
        return f"this ONNX model is truncated or damaged ({error}); export or download it again"
    return "this is not an ONNX or TFLite model; check the path"


def what_it_is(data: Buffer, path: Path | None) -> str | None:
    """Completes "this is ...", for a file that no reader took."""
    head = data[:_HEAD]
    described = _archive(data, path) or _by_first_bytes(head) or _other_protobuf(data)
    if described:
        return described.replace("{new}", _word(_new_name(path))).replace("{file}", _word(path))
    return None


def _by_first_bytes(head: bytes) -> str | None:
    flags = re.DOTALL | re.MULTILINE
    return next((what for start, what in _BY_FIRST_BYTES if re.match(start, head, flags)), None)


def _other_protobuf(data: Buffer) -> str | None:
    """Recognises another kind of protobuf by the fields at its top level."""
    try:
        numbers = wire.message_fields(data)
    except wire.Malformed:
        return None
    if numbers & _CORE_ML_NETWORKS:
        return f"a Core ML model, {_FROM_ITS_SOURCE}"
    # An ONNX model that was cut off behind its producer's name has that one field too.
    if numbers == {2} and len(data) > _HEAD:
        return f"a TensorFlow SavedModel, {_TF2ONNX} (--saved-model, with the file's folder)"
    if 100 in numbers:
        return f"a Caffe model, {_FROM_ITS_FRAMEWORK}"
    if 1 in numbers and numbers <= {1, 2, 4} and b"Placeholder" in data[: _HEAD << 10]:
        return f"a TensorFlow graph, {_TF2ONNX} (--graphdef)"
    if numbers in ({9}, {8, 9}):
        return f"one ONNX tensor, {_OTHER}; name the model"
    return None


def _archive(data: Buffer, path: Path | None) -> str | None:
    # MediaPipe puts a few zero bytes in front of a bundle, to align the models in it.
    if re.match(rb"\x00{0,64}PK(\x03\x04|\x05\x06)", data[:_HEAD]):
        try:
            with zipfile.ZipFile(path or io.BytesIO(data[:])) as archive:
                return _zip(archive)
        except _ZIP_FAILURES:
            return "a zip archive that is truncated or damaged; download it again"
    if data[257:262] == b"ustar" or _is_compressed_tar(data, path):
        return "a tar archive, not a model; unpack it with `python3 -m tarfile -e {file} {new}`"
    return None


def _is_compressed_tar(data: Buffer, path: Path | None) -> bool:
    is_compressed = data[:_HEAD].startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ"))
    return is_compressed and str(path).endswith((".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"))


def _zip(archive: zipfile.ZipFile) -> str:
    names = archive.namelist()
    models = [
        name
        for at, name in enumerate(names)
        if not name.startswith("__MACOSX/")
        if name.lower().endswith(_MODEL_SUFFIXES)
        or (at < _MOST_MEMBERS_OPENED and _is_stored_tflite(archive, name))
    ]
    if models:
        more = ", ..." if models[_MOST_MEMBERS_NAMED:] else ""
        return (
            f"a zip archive, a bundle that holds {', '.join(models[:_MOST_MEMBERS_NAMED])}{more}; "
            "unzip it with `python3 -m zipfile -e {file} {new}`, and name a model in {new}"
        )
    if any(name.endswith(("/data.pkl", "/archive_format")) for name in names):
        return f"a PyTorch checkpoint (a zip archive), {_FROM_PYTORCH}"
    if "model.weights.h5" in names:
        return f"a Keras model (a zip archive), {_FROM_KERAS}"
    if names and all(name.endswith(".npy") for name in names):
        return f"a zip archive of NumPy arrays, {_OTHER}; name the model"
    return (
        "a zip archive with no ONNX or TFLite model in it; `python3 -m zipfile -l {file}` lists "
        "what it holds"
    )


def _is_stored_tflite(archive: zipfile.ZipFile, name: str) -> bool:
    """Looks into a member, since a language model's bundle gives them no suffix."""
    entry = archive.getinfo(name)
    if entry.compress_type != zipfile.ZIP_STORED or entry.flag_bits & 1:
        return False
    with archive.open(entry) as member:
        return member.read(8)[4:] == b"TFL3"


def _new_name(path: Path | None) -> Path:
    stem = f"{path.name.partition('.')[0][:100] if path else 'model'}_unpacked"
    names = (Path(f"{stem}_{number}" if number > 1 else stem) for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _word(path: Path | None) -> str:
    """Quotes a path for a shell. Bytes in memory have no name, and must be saved first."""
    name = str(path or "FILE")
    return shlex.quote(f"./{name}" if name.startswith("-") else name)
