"""Gives a model the executor for its format, and imports only that one."""

from __future__ import annotations

from typing import cast

from padtool._formats.model import Model
from padtool._run.executor import Executor


def executor_for(model: Model) -> Executor:
    """Gives the executor of the main graph."""
    if model.format == "tflite":
        from padtool._formats.tflite.model import TfliteModel
        from padtool._run.tflite.execute import TfliteExecutor

        return TfliteExecutor(cast(TfliteModel, model).file, model.analysis.plain)
    from padtool._formats.onnx.model import OnnxModel
    from padtool._run.onnx.execute import OnnxExecutor

    onnx = cast(OnnxModel, model)
    size = len(onnx.data) + sum(onnx.data_files.values())
    return OnnxExecutor(onnx.proto, onnx.analysis.plain, onnx.contents, size)


def signature_executors(model: Model) -> list[Executor]:
    """Gives an executor for each way to call the model. The first runs the main graph."""
    if model.format != "tflite":
        return [executor_for(model)]
    from padtool._formats.tflite.model import TfliteModel
    from padtool._run.tflite.execute import TfliteExecutor, signatures_of

    file, analysis = cast(TfliteModel, model).file, model.analysis.plain
    return [TfliteExecutor(file, analysis, each) for each in signatures_of(file, analysis)]
