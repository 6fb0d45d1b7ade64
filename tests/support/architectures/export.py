"""Exports each network with both of PyTorch's exporters: `export FOLDER`."""

import json
import os
import sys
from pathlib import Path

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}

import torch
from support.architectures.networks import ARCHITECTURES


def with_lively_weights(network):
    """The libraries' own weights are so small that a deep output hardly follows its input."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv1d | torch.nn.Conv2d):
            layer.reset_parameters()
    return network.eval()


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    index = []
    for name, (build, shape, is_local) in ARCHITECTURES.items():
        torch.manual_seed(0)
        network, axes = with_lively_weights(build()), range(2, len(shape))
        dynamic = {
            "script": {"dynamic_axes": {"x": {at: f"n{at}" for at in axes}}, "opset_version": 17},
            "dynamo": {"dynamic_shapes": (dict.fromkeys(axes, torch.export.Dim.DYNAMIC),)},
        }
        for exporter, options in dynamic.items():
            path = folder / f"{name}.{exporter}.onnx"
            options |= {"dynamo": exporter == "dynamo", "external_data": False, "verbose": False}
            torch.onnx.export(network, (torch.randn(shape),), path, input_names=["x"], **options)
            index.append({"model": path.name, "shape": shape, "is_local": is_local})
    (folder / "index.json").write_text(json.dumps(index))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
