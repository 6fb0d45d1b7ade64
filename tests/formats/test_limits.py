"""A small file that claims much gets a clear answer, and a large one costs no more than it must."""

import cProfile
import json
import os
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.damage import commands
from support.extreme_models import (
    COSTLY,
    GROWING,
    IMAGE,
    SMALL_FILES,
    answer,
    beside_conv,
    filled,
    function_tower,
    in_turn,
    packed,
    pool,
)
from support.judges import assert_same, noise, run_onnx
from support.onnx_models import conv, model, node, weights
from support.paths import ROOT

import padtool
from padtool._formats.tflite import file
from padtool._proof import cells
from padtool._proof.comparison import RunFindings
from padtool._proof.streams import StreamProof

ROOM, TIME = "lacks room for", "lacks time for"
REFUSED = {
    "axes, and padtool's limit": ["rank", "rank on many nodes", "doubling rank", "tflite rank"],
    "depends on its own output": ["cycle"],
    "calls itself": ["recursion", "deep functions", "tflite recursion", "tflite deep subgraphs"],
    "unfolded, the model has more than": ["unfolding functions", "unfolding names"],
    "over and over": [name for name in SMALL_FILES if "shared" in name],
}
VERIFIED = {
    "the inputs have more than": ["input", "rank 30", "tflite input"],
    "spans more than 16384": [
        *("kernel", "stride", "dilation", "tflite kernel", "tflite stride", "tflite dilation")
    ],
    "on a dynamic axis is over 1024": [
        "wide stride",
        "wide stride and kernel",
        "transposed stride",
    ],
    "pads are too large": ["pads", "Pad", "tflite PAD"],
    ROOM: [
        *("widest kernel", "widest average", "wide pads", "wide Pad", "doubling size"),
        *("squaring size", "constant", "many constants", "range", "broadcast", "random", "resize"),
        *(
            "doubling loop",
            "tflite output_shape",
            "tflite wide PAD",
            "tflite TILE",
            "tflite resize",
        ),
    ],
    TIME: [
        *("wide kernel", "product", "endless loop"),
        *("tflite wide kernel", "tflite unfolding subgraphs"),
    ],
    "a stored tensor cannot run": ["weights"],
    "more entries than cells": ["tflite sparse"],
    "no earlier operator writes": ["tflite cycle"],
    "A run of the whole model": ["deepest functions", "nested branches", "longest open stride"],
}


@pytest.fixture(scope="module")
def answers():
    """From one process under the cap. Each thread of BLAS would reserve memory of its own."""
    folders = ROOT, ROOT / "tests", ROOT / "models"
    settings = {"PYTHONPATH": os.pathsep.join(map(str, folders)), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "support.extreme_models"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return {line["name"]: line["answers"] for line in map(json.loads, done.stdout.splitlines())}


def cases(table):
    return [(name, words) for words, names in table.items() for name in names]


def test_every_small_file_is_answered_within_the_cap(answers):
    assert answers.keys() == {name for name, _ in cases(REFUSED) + cases(VERIFIED)}
    for name, found in answers.items():
        assert not any(
            words in text for words in ("more memory", "proof failed") for text in found.values()
        ), name


@pytest.mark.parametrize(("name", "words"), cases(REFUSED))
def test_every_command_names_the_limit(answers, name, words):
    assert all(text.startswith("refused") and words in text for text in answers[name].values())


@pytest.mark.parametrize(("name", "words"), cases(VERIFIED))
def test_verify_says_how_far_it_got(answers, name, words):
    assert not answers[name]["inspect"].startswith("refused")
    assert words in answers[name]["verify"]


def test_a_long_stride_is_rewritten_once_its_axis_is_fixed():
    built = SMALL_FILES["wide stride and kernel"]()
    (kept,) = padtool.rewrite(built).kept
    assert kept.code == "too_large" and "--shape" in kept.reason
    assert padtool.rewrite(built, shapes={"x": (1, 1, 16001, 16001)}).changed


def test_a_larger_file_may_unfold_further():
    built = function_tower(14, 2)
    with pytest.raises(padtool.PadtoolError, match="for a file of this size"):
        padtool.inspect(built)
    built.doc_string = "." * 400_000
    assert len(padtool.inspect(built).sites) == 1


def test_tflite_operators_are_counted_before_they_are_read(monkeypatch):
    monkeypatch.setattr(file, "MOST_NODES", 10)
    with pytest.raises(padtool.PadtoolError, match="more than 10 nodes"):
        padtool.inspect(packed(GROWING["tflite readers of one PAD"](10)))


def test_a_given_input_earns_room():
    shape = [1, 1, 1000, 1000]
    built = model(in_turn(40, lambda x, y: [node("Neg", [x], [y])], target="y"), shape)
    assert ROOM in padtool.verify(built).unchecked[0].message
    inputs = {"x": np.ones(shape, np.float32)}
    assert not padtool.verify(built, inputs=inputs).unchecked
    assert np.array_equal(padtool.run(built, inputs)["y"], inputs["x"])


def test_a_lack_of_memory_in_verify_is_an_error(monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(np.random, "default_rng", exhausted)
    with pytest.raises(padtool.PadtoolError, match="more memory"):
        padtool.verify(pool([1, 1, 4, 4], [2, 2]))


def test_a_lack_of_memory_in_stream_is_an_error(monkeypatch):
    def exhausted(*_):
        raise MemoryError

    built = conv(IMAGE)
    monkeypatch.setattr(np.random, "default_rng", exhausted)
    with pytest.raises(padtool.PadtoolError, match="more memory"):
        padtool.stream(built, 2, axis=2)


def test_the_table_of_layers_has_no_column_for_each_of_many_inputs(cli):
    Path("many.onnx").write_bytes(packed(COSTLY["inputs and outputs"](20)))
    text = cli("field many.onnx --html page.html", COLUMNS="1000").stdout
    assert "axis 3 of x19" in text and "x14[3]" in text and "x15[2]" not in text
    assert Path("page.html").read_text().count("The field grows layer by layer") <= 2 * 32


def residual_blocks(count):
    def block(x, y):
        return [
            node("Conv", [x, "w"], [f"{y}a"], auto_pad="SAME_UPPER"),
            node("Relu", [f"{y}a"], [f"{y}b"]),
            node("Pad", [f"{y}b", "p"], [f"{y}c"]),
            node("Conv", [f"{y}c", "w"], [f"{y}d"]),
            node("Add", [x, f"{y}d"], [y]),
        ]

    stored = {"w": weights(3, channels=2) / 50, "p": [0, 0, 1] * 2}
    return model(in_turn(count, block, target="y"), [1, 2, "t"], stored)


def test_a_thousand_residual_blocks_pass_every_command():
    built, feeds = residual_blocks(1000), {"x": noise((1, 2, 50))}
    assert len(padtool.inspect(built).sites) == 3000
    assert not padtool.check(built, "tensorrt").findings
    explicit = padtool.rewrite(built)
    folded = padtool.rewrite(explicit.model, "folded")
    assert (len(explicit.changed), len(folded.changed), folded.kept) == (1000, 1000, [])
    assert_same(run_onnx(folded.model, feeds), run_onnx(built, feeds))
    assert padtool.verify(built, folded.model).answer == "equal"
    assert padtool.field(built).axes[0].field == 4001
    assert padtool.fit(built).model
    assert padtool.stream(built, 2000).states


def calls_made(content, page):
    """By each function of padtool in each command. Unlike time, this is the same in every run."""
    names = [site.name for site in padtool.inspect(content).sites]
    only = partial(padtool.rewrite, content, "folded", only=names)
    counts = Counter()
    for title, command in (commands(content, content, page, 0) | {"only": only}).items():
        with cProfile.Profile(builtins=False) as profile:
            answer(command)
        for entry in profile.getstats():
            counts[title, entry.code] += entry.callcount
    # The methods that dataclasses generate have no file.
    own = str(Path(padtool.__file__).parent), "<string>"
    return {key: count for key, count in counts.items() if key[1].co_filename.startswith(own)}


@pytest.mark.parametrize("name", GROWING)
def test_no_function_is_called_once_for_each_pair_of_sites(name, tmp_path, monkeypatch):
    """Three times the sites would give nine times the pairs."""
    # More windows give a longer delay and so more chunks, which only the limit on runs bounds.
    monkeypatch.setattr(StreamProof, "run", lambda _: RunFindings())
    monkeypatch.setattr(StreamProof, "where_quickest", lambda proof: proof)
    # Lines that are remembered from earlier models would change the counts.
    monkeypatch.setattr(cells, "_LINES_REMEMBERED", 0)
    contents = [packed(GROWING[name](count)) for count in (12, 36)]
    small, large = (calls_made(content, tmp_path / "page.html") for content in contents)
    grown = [key for key, count in small.items() if large.get(key, 0) > max(6 * count, 600)]
    assert not grown, [(key[0], key[1].co_qualname, small[key], large[key]) for key in grown]


def test_a_file_under_a_megabyte_gets_room_for_half_a_gigabyte():
    built = beside_conv(filled("z", 2**27 + 1), {})
    built.doc_string = "." * 900_000
    assert "room for more than 134,217,728 cells" in padtool.verify(built).unchecked[0].message


def test_an_input_from_the_user_lifts_that():
    built = beside_conv(filled("z", 2**27 + 1), {})
    built.doc_string = "." * 900_000
    (given,) = built.graph.input
    x = np.zeros([dim.dim_value for dim in given.type.tensor_type.shape.dim], np.float32)
    assert padtool.run(built, {given.name: x})
