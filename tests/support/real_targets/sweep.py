"""Holds `check` and `rewrite --target` against what a real target does with many small models."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import numpy as np
from support.real_targets import cases, micro, runners

import padtool

_ACCELERATORS = {"vela": "ethos-u55-256", "vela-u85": "ethos-u85-256"}
_HELD_OUT_SEED = 20261229
_WITHOUT_LP_POOL = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "Pad")


@dataclass(frozen=True)
class Sweep:
    """What to draw. It leaves out what the target lacks whatever the padding."""

    draws: int
    operators: tuple[str, ...] = (*cases.WINDOWS, "Pad")
    opsets: tuple[int, ...] = (13, 19)
    ranks: tuple[int, ...] = (1, 2, 2, 2, 2, 3)


_TFLITE = (*micro.WINDOWS * 2, *micro.PADS)
SWEEPS = {
    "onnxruntime": Sweep(3000, opsets=(10, 13, 19, 22)),
    "opencv": Sweep(3000, _WITHOUT_LP_POOL),
    "openvino": Sweep(2000, opsets=(10, 13, 19, 22)),
    "onnx2torch": Sweep(1500, _WITHOUT_LP_POOL, opsets=(10, 13, 17)),
    "onnx2tf": Sweep(1000, _WITHOUT_LP_POOL, opsets=(17, 19), ranks=(1, 2, 2, 2)),
    "ncnn": Sweep(200, _WITHOUT_LP_POOL, ranks=(2,)),
    "tvm": Sweep(120),
    "torch-mlir": Sweep(1000, opsets=(22,), ranks=(2,)),
    "tflite-micro": Sweep(1000, _TFLITE),
    "xnnpack": Sweep(1000, _TFLITE),
    "vela": Sweep(1000, _TFLITE),
    "vela-u85": Sweep(1000, _TFLITE),
}


def _drawn(target: str, is_held_out: bool) -> Iterator[Any]:
    sweep, random = SWEEPS[target], Random(_HELD_OUT_SEED if is_held_out else 0)
    ranges = cases.HELD_OUT if is_held_out else cases.USUAL
    for _ in range(sweep.draws):
        op, opset, rank = map(random.choice, (sweep.operators, sweep.opsets, sweep.ranks))
        if op.isupper():
            case = micro.random_case(random, op, micro.HELD_OUT if is_held_out else micro.USUAL)
            # XNNPACK has no quantised average, whatever the padding.
            if target == "xnnpack" and (op == "AVERAGE_POOL_2D" or random.random() < 0.5):
                case = replace(case, dtype="float32")
            if case.model() and not (target == "vela" and _has_stride_unfit_for_u55(case)):
                yield case
            continue
        if op == "Pad":
            case = cases.random_pad(random, opset, ranges)
            if target == "onnx2tf" and _is_unfit_for_onnx2tf(case):
                continue
        else:
            is_2d_only = target == "opencv" and op == "ConvTranspose"
            case = cases.random_window(random, op, opset, 2 if is_2d_only else rank, ranges)
        if case.expected() is not None:
            yield case


def _is_unfit_for_onnx2tf(case: cases.PadCase) -> bool:
    """It guesses the layout from lengths that differ. An infinite fill only gets a warning."""
    return len(set(case.size[1:])) == 1 or case.fill == -math.inf


def _has_stride_unfit_for_u55(case: micro.WindowCase | micro.PadCase) -> bool:
    if case.op == "TRANSPOSE_CONV":
        return len(set(case.strides)) > 1
    return case.op == "DEPTHWISE_CONV_2D" and max(case.strides) > 3


def works(target: str, model: Any, case: Any) -> bool:
    """Whether the target takes this spelling of the case, and gets it right."""
    try:
        if target in _ACCELERATORS:
            return set(micro.left_on_cpu(model, _ACCELERATORS[target])) <= {"ADD"}
        if target == "tflite-micro":
            return np.array_equal(micro.tflite_micro(model), micro.litert(case.model()))
        if target == "xnnpack":
            (actual,), (expected,) = micro.xnnpack(model), micro.litert(case.model())
            step = 1 if case.dtype == "int8" else 1e-3
            return actual.shape == expected.shape and np.allclose(actual, expected, 1e-4, step)
        if target == "torch-mlir":
            runners.torch_mlir(model)
            return True
        actual = getattr(runners, target)(model, case.x)
    except ImportError:
        raise
    except Exception:
        return False
    return cases.agrees(actual, case.expected())


def _silence() -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)


class Worker:
    """Runs a target in a process of its own, since some crash on what they cannot handle."""

    def __init__(self, target: str) -> None:
        self._target = target
        self._pool = ProcessPoolExecutor(1, initializer=_silence)

    def works(self, model: Any, case: Any) -> bool:
        try:
            outcome = self._pool.submit(works, self._target, model, case).result()
        except BrokenProcessPool:
            outcome = None
        # OpenCV's ConvTranspose can corrupt the heap, and a later model would get the blame.
        is_tainted = not outcome and (self._target, case.op) == ("opencv", "ConvTranspose")
        if outcome is None or is_tainted:
            self.close()
            self._pool = ProcessPoolExecutor(1, initializer=_silence)
        return bool(outcome)

    def close(self) -> None:
        self._pool.shutdown()


def sweep(target: str, is_held_out: bool = False) -> tuple[dict[str, int], list[str]]:
    """The counts, and each case in which padtool passed a model that the target gets wrong."""
    counts = Counter(dict.fromkeys(("models", "fail", "missed", "needless", "cured", "uncured"), 0))
    faults, worker = [], Worker(target)
    for case in _drawn(target, is_held_out):
        model = case.model()
        passes, did_work = padtool.check(model, target).ok, worker.works(model, case)
        counts.update(models=1, fail=not did_work, needless=did_work and not passes)
        if passes:
            if not did_work:
                counts["missed"] += 1
                faults.append(f"passes the check, but fails: {case}")
            continue
        rewritten = padtool.rewrite(model, target=target).model
        if padtool.check(rewritten, target).ok:
            if worker.works(rewritten, case):
                counts["cured"] += not did_work
            else:
                counts["uncured"] += 1
                faults.append(f"fails after the rewrite: {case}")
    worker.close()
    return {name: int(count) for name, count in counts.items()}, faults
