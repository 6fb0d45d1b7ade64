"""The reference executor on the shared cases and on real public models."""

import pytest
from support.corpus_runs import Runtime
from support.judges import assert_same
from support.shared_models import SHARED, entries, samples

import padtool

CASES = entries("cases/index.json")
CORPUS = SHARED / "corpus"
MANIFEST = entries("corpus/manifest.json")
# onnxruntime's Sigmoid moves in steps of 6e-8, which shows on a mask that is all but empty.
SIGMOID_STEP = 1.2e-7


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["model"])
def test_the_executor_gives_the_recorded_outputs(case):
    for inputs, outputs in samples(case):
        actual = padtool.run(SHARED / "cases" / case["model"], inputs)
        assert_same(list(actual.values()), outputs, tolerance=1e-5)


@pytest.mark.parametrize("entry", [e for e in MANIFEST if e["runs"]], ids=lambda e: e["file"])
def test_the_executor_gives_what_the_runtime_gives(entry):
    path = CORPUS / entry["file"]
    runtime = Runtime(path)
    feeds = runtime.feeds(entry["shapes"])
    if "custom_ops" in path.name or "ssd" in path.name:
        with pytest.raises(padtool.PadtoolError, match="lacks the operator CUSTOM:"):
            padtool.run(path, feeds)
    else:
        assert_same(
            list(padtool.run(path, feeds).values()), runtime.run(feeds), 1e-4, floor=SIGMOID_STEP
        )
