"""Downloads two trained models, and writes them as ONNX: `python published.py FOLDER`."""

from __future__ import annotations

import os
import sys
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import torch
from huggingface_hub import hf_hub_download
from transformers import Wav2Vec2ForCTC

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def write_wav2vec2(path: Path) -> None:
    model = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h").eval()
    axes = {"x": {0: "N", 1: "T"}, "y": {0: "N", 1: "frames"}}
    ports = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": axes}
    torch.onnx.export(model, (torch.randn(2, 16000),), path, dynamo=False, **ports)


def write_piper_decoder(path: Path) -> None:
    """Cuts the decoder, which makes samples of frames, out of a voice."""
    voice = onnx.load(hf_hub_download("rhasspy/piper-voices", VOICE))
    frames = next(node.input[0] for node in voice.graph.node if node.name == "/dec/conv_pre/Conv")
    samples = next(node.output[0] for node in voice.graph.node if node.name == "/dec/Tanh")
    for name, shape in (frames, ["N", 192, "T"]), (samples, ["N", 1, "samples"]):
        port = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        voice.graph.value_info.append(port)
    onnx.save(onnx.utils.Extractor(voice).extract_model([frames], [samples]), path)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    write_piper_decoder(folder / "piper_decoder.onnx")
    write_wav2vec2(folder / "wav2vec2.onnx")
