"""Running a model in its real runtime."""

import numpy as np
import pytest
from onnx import parser

from padtool._formats import opened, read
from padtool._run import runtimes
from padtool._run.runtimes import RuntimeFailed, open_in_worker, run_in_runtime

RUNNING_SUM = parser.parse_model("""
    <ir_version: 8, opset_import: ["": 13]>
    sums (float[1, 1, 3] x, float[1, 1, 3] state) => (float[1, 1, 2] y, float[1, 1, 3] next) {
        next = Add(x, state)
        y = MaxPool<kernel_shape = [2]>(next)
    }
""")
X = np.float32([[[1, 3, 2]]])


def run(runs, **options):
    with opened(RUNNING_SUM) as source:
        return run_in_runtime(source, read(source, {}), runs, **options)


def test_probes_are_the_tensors_around_each_site():
    probes = run([{"x": X, "state": X}], probed=True).probes
    assert {name: x.ravel().tolist() for name, x in probes.items()} == {
        "next": [2, 6, 4],
        "y": [6, 6],
    }


@pytest.mark.parametrize("by_file", [False, True])
def test_a_worker_answers_many_runs_of_which_each_needs_the_last(monkeypatch, by_file):
    monkeypatch.setattr(runtimes, "_SMALL_MODEL", 0 if by_file else 1 << 20)
    state = np.zeros_like(X)
    with opened(RUNNING_SUM) as source, open_in_worker(source, read(source, {}), False) as session:
        for _ in range(3):
            state = session({"x": X, "state": state})["next"]
    assert state.ravel().tolist() == [3, 9, 6]


def test_a_refusal_gives_the_words_of_the_runtime():
    with pytest.raises(RuntimeFailed, match="state"):
        run([{"x": X}])
