"""Every built-in target, by name."""

from __future__ import annotations

from padtool._targets import (
    converters,
    embedded,
    engines,
    onnx2tf,
    onnxruntime,
    opencv,
    openvino,
    rknn,
    xnnpack,
)
from padtool._targets.rules import Target

TARGETS: dict[str, Target] = {
    target.name: target
    for target in (
        onnxruntime.CPU,
        onnxruntime.COREML,
        onnxruntime.NNAPI,
        onnxruntime.QNN,
        onnxruntime.WEBNN,
        engines.TENSORRT,
        opencv.OPENCV,
        openvino.OPENVINO,
        rknn.RKNN,
        converters.ONNX2TORCH,
        onnx2tf.ONNX2TF,
        converters.NCNN,
        converters.TVM,
        converters.TORCH_MLIR,
        engines.CANDLE,
        engines.BURN,
        engines.CAFFE,
        xnnpack.XNNPACK,
        embedded.TFLITE_MICRO,
        embedded.VELA,
        embedded.VELA_U85,
        embedded.EDGETPU,
    )
}
