"""A file that is no model is named, with a way to the model that works."""

import bz2
import gc
import gzip
import io
import json
import lzma
import pickle
import re
import shutil
import struct
import subprocess
import tarfile
import zipfile
from pathlib import Path

import onnx
import pytest
from support.judges import noise
from support.onnx_models import conv
from support.protobuf import record
from support.tflite_models import window_model

import padtool

MODEL = conv([1, 4, 8, 8]).SerializeToString()
TFLITE = window_model("CONV_2D", [8, 8]).pack()


def zipped(name, member=MODEL, front=b""):
    with zipfile.ZipFile(content := io.BytesIO(front), "a") as archive:
        archive.writestr(name, member)
    return content.getvalue()


def tarred():
    entry = tarfile.TarInfo("model.onnx")
    entry.size = len(MODEL)
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        archive.addfile(entry, io.BytesIO(MODEL))
    return content.getvalue()


TORCH_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
TENSOR_LIST = json.dumps({"w": {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}}).encode()
LOOKALIKES = [
    (zipped("model.onnx"), "a zip archive"),
    (zipped("archive/data.pkl"), "a PyTorch checkpoint"),
    (pickle.dumps(TORCH_MAGIC_NUMBER, 2), "a PyTorch checkpoint"),
    (pickle.dumps(TORCH_MAGIC_NUMBER, 4), "a PyTorch checkpoint"),
    (pickle.dumps({"w": [1.0]}), "a Python pickle"),
    (struct.pack("<Q", len(TENSOR_LIST)) + TENSOR_LIST, "a safetensors file"),
    (b"GGUF\x03\0\0\0", "a GGUF file"),
    (b"\x89HDF\r\n\x1a\n", "an HDF5 file"),
    (gzip.compress(MODEL), "a gzip file"),
    (bz2.compress(MODEL), "a bzip2 file"),
    (lzma.compress(MODEL), "an xz file"),
    (tarred(), "a tar archive"),
    (b"<!doctype html><title>404</title>", "an HTML page"),
    (b"\n\n\r\n  <!DOCTYPE html>\n<html>", "an HTML page"),
    (b"\xef\xbb\xbf<HTML><body>Sign in</body></HTML>", "an HTML page"),
    (b"<!-- a\ncomment -->\n<html>", "an HTML page"),
    (zipped("model.onnx")[:-30], "a zip archive that is truncated"),
    (zipped("model.weights.h5"), "a Keras model"),
    (zipped("x.npy"), "a zip archive of NumPy arrays"),
    (zipped("notes.txt"), "a zip archive with no ONNX or TFLite model"),
    (b"LITERTLM\x01\0\0\0", "a LiteRT-LM bundle"),
    (b"\x1c\0\0\0ET12", "an ExecuTorch program"),
    (b"7767517\n2 2\n", "an ncnn model"),
    (b'<?xml version="1.0"?>\n<net name="m" version="11">', "an OpenVINO model"),
    (b'name: "net"\nlayer {\n  name: "data"', "a Caffe network"),
    (b"\x08\x01" + record(2, bytes(2000)), "a TensorFlow SavedModel"),
    (record(1, record(1, b"x") + record(2, b"Placeholder")), "a TensorFlow graph"),
    (b"\x08\x04" + record(2, b"") + record(500, b""), "a Core ML model"),
    (onnx.numpy_helper.from_array(noise(3), "x").SerializeToString(), "one ONNX tensor"),
    (b'{"error": "not found"}', "not an ONNX or TFLite model"),
]


@pytest.mark.parametrize(("content", "what"), LOOKALIKES, ids=[what for _, what in LOOKALIKES])
def test_other_files_are_named_for_what_they_are(cli, content, what):
    Path("m.onnx").write_bytes(content)
    assert f"m.onnx: this is {what}" in cli("inspect m.onnx", exit_code=2).stderr
    with pytest.raises(padtool.PadtoolError, match=what):
        padtool.run("m.onnx", {})


def test_an_ort_file_is_named(cli):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "m.ort"
    onnxruntime.InferenceSession(MODEL, options, ["CPUExecutionProvider"])
    assert "an .ort file" in cli(f"inspect {shutil.move('m.ort', 'm.onnx')}", exit_code=2).stderr


BUNDLES = {
    "face.task": zipped("detector.tflite", TFLITE),
    "aligned.task": zipped("detector.tflite", TFLITE, front=b"\0\0"),
    "language.task": zipped("TF_LITE_PREFILL_DECODE", TFLITE),
    "nested.task": zipped("inner.task", zipped("detector.tflite", TFLITE)),
    "-my model's.zip": zipped("folder/model.onnx"),
    "zoo.tar": tarred(),
    "zoo.tar.gz": gzip.compress(tarred()),
    "unnamed": gzip.compress(tarred()),
    "model.onnx.gz": gzip.compress(MODEL),
    "model.onnx.bz2": bz2.compress(MODEL),
    "model.onnx.xz": lzma.compress(MODEL),
}


@pytest.mark.parametrize("name", BUNDLES)
def test_following_the_advice_gets_the_model_out(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path(name)
    path.write_bytes(BUNDLES[name])
    while path.read_bytes() not in (MODEL, TFLITE):
        before = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
        with pytest.raises(padtool.PadtoolError) as error:
            padtool.inspect(path)
        (command,) = re.findall("`(.*?)`", str(error.value))
        if not shutil.which(program := command.split()[0]):
            pytest.skip(f"{program} is not installed")
        subprocess.run(command, shell=True, check=True)
        assert all(file.read_bytes() == content for file, content in before.items())
        (path,) = {file for file in Path().rglob("*") if file.is_file()} - before.keys()
    assert padtool.inspect(path).sites


def test_external_data_is_not_taken_for_a_damaged_model(cli):
    Path("m.onnx_data").write_bytes(b"\x08" + bytes(99))
    assert "a model's external data" in cli("inspect m.onnx_data", exit_code=2).stderr


@pytest.mark.parametrize("threshold", [0, 700, 10**7])
def test_a_refusal_leaves_the_garbage_collector_as_it_was(threshold):
    usual = gc.get_threshold()
    gc.set_threshold(threshold)
    try:
        with pytest.raises(padtool.PadtoolError):
            padtool.inspect(b"no model")
        assert gc.get_threshold() == (threshold, *usual[1:])
    finally:
        gc.set_threshold(*usual)
