"""Runs an ONNX model with one input on each real target."""

from __future__ import annotations

import re
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock

import numpy as np
import onnx
from support.judges import run_onnx
from support.paths import ROOT


def onnxruntime(model: onnx.ModelProto, x: np.ndarray) -> np.ndarray:
    return run_onnx(model, {"x": x}, optimised=True)[0]


def opencv(model: onnx.ModelProto, x: np.ndarray) -> np.ndarray:
    import cv2

    cv2.setNumThreads(1)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
    net.setInput(x)
    return net.forward()


def openvino(model: onnx.ModelProto, x: np.ndarray) -> np.ndarray:
    # Its telemetry is a package of its own, which `make real-targets` leaves out.
    if find_spec("openvino_telemetry"):
        raise ImportError("uninstall openvino-telemetry before running OpenVINO")
    from openvino import Core

    core, settings = Core(), {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    return core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)(x)[0]


def onnx2torch(model: onnx.ModelProto, x: np.ndarray) -> np.ndarray:
    # Only its NonMaxSuppression and RoiAlign use torchvision, which would bring in CUDA.
    for name in ("torchvision", "torchvision.ops"):
        sys.modules.setdefault(name, Mock())
    import torch
    from onnx2torch import convert

    torch.set_num_threads(1)
    with torch.no_grad():
        return convert(model)(torch.from_numpy(x)).numpy()


@cache
def _onnx2tf_server() -> subprocess.Popen:
    python = ROOT / "build" / "onnx2tf" / "bin" / "python"
    if not python.exists():
        raise ImportError("onnx2tf is not installed; run `make real-targets`")
    script = Path(__file__).with_name("onnx2tf_server.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([python, "-I", script], text=True, bufsize=1, **pipes)


def onnx2tf(model: onnx.ModelProto, x: np.ndarray) -> np.ndarray:
    server = _onnx2tf_server()
    with TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(model, folder / "m.onnx")
        np.save(folder / "x.npy", x)
        print(folder, file=server.stdin)
        if not server.stdout.readline():
            _onnx2tf_server.cache_clear()
            if server.wait() > 0:
                raise ImportError("onnx2tf does not start; run `make real-targets`")
            raise RuntimeError("onnx2tf crashed")
        if (folder / "error.txt").exists():
            raise RuntimeError((folder / "error.txt").read_text())
        return np.load(folder / "y.npy")


def tvm(model: onnx.ModelProto, x: np.ndarray) -> np.ndarray:
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    machine = tvm.relax.VirtualMachine(tvm.compile(from_onnx(model), "llvm"), tvm.cpu())
    return machine["main"](tvm.runtime.tensor(x)).numpy()


def ncnn(model: onnx.ModelProto, x: np.ndarray) -> np.ndarray:
    import ncnn

    # The package itself imports torch, and only its program is needed.
    program = Path(find_spec("pnnx").origin).with_name("pnnx")
    with TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "m.onnx"))
        shape = ",".join(map(str, x.shape))
        command = [program, "m.onnx", "fp16=0", f"inputshape=[{shape}]"]
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        net = ncnn.Net()
        net.opt.num_threads = 1
        net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
        if net.load_param(f"{folder}/m.ncnn.param") or net.load_model(f"{folder}/m.ncnn.bin"):
            raise RuntimeError("ncnn cannot load what pnnx wrote")
        # Its script says which axis it took for the batch: 233 if no operator showed that.
        script = Path(folder, "m_ncnn.py").read_text()
        first, last = map(int, re.findall(r"batch_index=(\d+)", script))
    image = np.ascontiguousarray(x)
    with net.create_extractor() as extractor:
        extractor.input("in0", ncnn.Mat(image, batch_index=first).clone())
        status, y = extractor.extract("out0")
        if status:
            raise RuntimeError(f"ncnn failed with {status}")
        return np.array(y.numpy(batch_index=last))


def torch_mlir(model: onnx.ModelProto) -> None:
    """Only converts it: the result is not run."""
    from torch_mlir.dialects import torch
    from torch_mlir.extras.onnx_importer import ModelInfo, NodeImporter
    from torch_mlir.ir import Context
    from torch_mlir.passmanager import PassManager

    with Context() as context:
        torch.register_dialect(context)
        info = ModelInfo(onnx.shape_inference.infer_shapes(model))
        module = info.create_module(context=context).operation
        NodeImporter.define_function(info.main_graph, module).import_all()
        PassManager.parse("builtin.module(func.func(convert-torch-onnx-to-torch))").run(module)
