"""The built-in targets. Seeded sweeps pick from these lists, so their order matters."""

ONNX_TARGETS = """
    onnxruntime coreml nnapi qnn webnn tensorrt opencv onnx2torch onnx2tf ncnn tvm torch-mlir
    candle burn caffe openvino rknn
""".split()  # noqa: SIM905
TFLITE_TARGETS = """
    tflite-micro vela vela-u85 edgetpu xnnpack
""".split()  # noqa: SIM905
