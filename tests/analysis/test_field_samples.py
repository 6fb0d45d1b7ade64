"""`field` against the measured figures in ../shared/fields, and on the public models."""

import numpy as np
import onnx
import pytest
from support.judges import assert_same, run_onnx
from support.measured_fields import check_figures, check_tiles, stitched
from support.shared_models import SHARED, entries

import padtool

SAMPLES = entries("fields/index.json")


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["model"])
def test_the_measured_figures(sample):
    path = SHARED / "fields" / sample["model"]
    axes = padtool.field(path).to_dict()["axes"]
    for found, expected in zip(axes, sample["axes"], strict=True):
        found["blocked_by"] = [blocker["name"] for blocker in found["blocked_by"]]
        expected = dict(expected)
        for remainder, figures in expected.pop("by_remainder", {}).items():
            shape = list(sample["shapes"][found["input"]])
            shape[found["axis"]] = 48 + int(remainder)
            given = padtool.field(path, shape).to_dict()["axes"][axes.index(found)]
            assert {key: given[key] for key in figures} == figures
            assert given["sizes"] == expected["sizes"]
        assert {key: found[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("name", "size"), [("unet2d_nuclei.onnx", (512, 720)), ("espcn_x3.onnx", (300, 451))]
)
def test_tiles_of_a_real_model_equal_one_run_of_a_copy_with_free_lengths(name, size):
    path = SHARED / "corpus/fields" / name
    free = onnx.load(path)
    del free.graph.value_info[:]
    port = free.graph.input[0]
    tile = [dim.dim_value for dim in port.type.tensor_type.shape.dim[2:]]
    for each in (port, free.graph.output[0]):
        for dim in each.type.tensor_type.shape.dim[2:]:
            dim.Clear()
    x = np.random.default_rng(0).random((1, 1, *size), "float32")
    (whole,) = run_onnx(free, {port.name: x})
    tiles = padtool.field(path).tiles(size, tile)
    y = stitched(lambda part: run_onnx(str(path), {port.name: part})[0], x, tiles, whole)
    assert_same([y], [whole], 1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_random_networks_against_brute_force(seed):
    assert check_figures(seed) == "agreed"
    assert check_tiles(seed) == ("tiled" if seed % 7 else "has no tiles")
