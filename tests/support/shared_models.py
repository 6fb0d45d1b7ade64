"""The real models and generated cases in ../shared, which are not part of the project."""

import json
import os

import numpy as np
import pytest

from support.paths import ROOT

SHARED = ROOT.parent / "shared"


def entries(index):
    """The entries of an index file. Without it the calling module skips, or in CI fails."""
    if not (SHARED / index).exists():
        reason = f"../shared/{index} is absent"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason, allow_module_level=True)
    return json.loads((SHARED / index).read_text())


def samples(case, folder="cases"):
    with np.load(SHARED / folder / case["samples"]) as arrays:
        for number in sorted({key.partition(".")[0] for key in arrays}):
            inputs, outputs = (
                {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
                for prefix in (f"{number}.in.", f"{number}.out.")
            )
            yield inputs, [outputs[str(at)] for at in range(len(outputs))]
