import json
from pathlib import Path

import pytest
from support.onnx_models import conv
from support.stored import implicit_operators


def save(name, site_name):
    built = conv([1, 1, 8, 8])
    built.graph.node[0].name = site_name
    Path(name).write_bytes(built.SerializeToString())


def test_inspect_shows_each_site_and_a_next_command_that_works(cli):
    lines = cli("inspect stem_same.onnx").stdout.splitlines()
    row = " ".join(lines[3].split())
    assert row == "1 conv Conv 224x224 3x3 2x2 1x1 same_upper (0,1)(0,1) 112x112"
    cli(lines[-1].removeprefix("Next: padtool "))
    assert not implicit_operators(Path("stem_same.explicit.onnx").read_bytes())
    assert "Equal" in cli("verify stem_same.onnx stem_same.explicit.onnx").stdout


def test_inspect_json(cli):
    report = json.loads(cli("inspect stem_dynamic.onnx --json --shape 1x3x97x128").stdout)
    assert [note["code"] for note in report["sites"][0].pop("notes")] == ["asymmetric"]
    assert report | {"sites": report["sites"][0]} == {
        "schema": 1,
        "path": "stem_dynamic.onnx",
        "format": "onnx",
        "others": [],
        "sizes": [],
        "stream": None,
        "resizes": [],
        "sites": {
            "name": "conv",
            "graph": "main",
            "op": "Conv",
            "kind": "conv",
            "spelling": "same_upper",
            "input_size": [97, 128],
            "kernel": [3, 3],
            "strides": [2, 2],
            "dilations": [1, 1],
            "pads": [[1, 1], [0, 1]],
            "output_size": [49, 64],
            "fill": 0,
            "mode": None,
            "ceil_mode": None,
            "count_include_pad": None,
            "output_padding": None,
            "drift": [0, 0.5],
            "copied_bytes": None,
            "traits": [],
            "opset": 17,
        },
    }


def test_unknown_numbers_are_null_and_an_infinite_fill_is_a_string(cli):
    pool = json.loads(cli("inspect stem_dynamic.onnx --json").stdout)["sites"][-1]
    assert (pool["input_size"], pool["pads"]) == ([None, None], [[None, None]] * 2)
    assert pool["fill"] == "-inf"
    assert [note["code"] for note in pool["notes"]] == ["dynamic_size"]


def test_a_folder_gives_one_line_a_model_and_a_broken_one_stops_nothing(cli):
    Path("broken.onnx").write_text("no")
    result = cli("inspect . --json", exit_code=2)
    assert [json.loads(line)["format"] for line in result.stdout.splitlines()] == ["onnx"] * 3 + [
        "tflite"
    ]
    assert "broken.onnx" in result.stderr


def test_the_format_comes_from_the_content(cli):
    Path("stem_same_int8.tflite").rename("misnamed.onnx")
    assert "(TFLite)" in cli("inspect misnamed.onnx").stdout


def test_tables_fit_80_columns_and_a_pipe_keeps_names_whole(cli):
    name = "model/block_1/" * 12
    save("long.onnx", name)
    for line in ("inspect .", "rewrite long.onnx --dry-run"):
        # A command stays on one line, so that it can be copied.
        rows = cli(line, COLUMNS="80").stdout.splitlines()
        rows = [row for row in rows if not row.startswith(("Next: ", "  padtool "))]
        assert max(map(len, rows)) <= 80
        assert any(name in row and "(0,1)(0,1)" in row for row in cli(line).stdout.splitlines())


def test_names_stay_text(cli):
    save("odd.onnx", "[red]a\x1b[2J\n\N{RIGHT-TO-LEFT OVERRIDE}b")
    for line in ("inspect odd.onnx", "rewrite odd.onnx --dry-run"):
        assert r"[red]a\x1b[2J\n\u202eb" in cli(line).stdout


def test_names_that_are_not_utf8(cli):
    content = Path("stem_dynamic.onnx").read_bytes().replace(b"pointwise_1", b"pointwise\xff1")
    Path("latin.onnx").write_bytes(content)
    assert r"pointwise\xff1" in cli("rewrite latin.onnx -o out.onnx").stdout


def test_rewrite_json(cli):
    result = json.loads(cli("rewrite stem_dynamic.onnx -o out.onnx --static --json").stdout)
    assert (result["schema"], result["path"], result["output"]) == (
        1,
        "stem_dynamic.onnx",
        "out.onnx",
    )
    assert result["changed"][0] == {
        "name": "depthwise_1",
        "from": "same_upper",
        "to": "explicit",
        "pads": [[1, 1], [1, 1]],
        "notes": [],
    }
    assert [kept["name"] for kept in result["kept"]] == ["conv", "depthwise_2", "pool"]
    assert {kept["code"] for kept in result["kept"]} == {"dynamic_size"}


@pytest.mark.parametrize(
    ("flags", "exit_code"),
    [("--dry-run", 0), ("--dry-run -o out", 0), ("--strict --static -o out", 1)],
)
def test_dry_run_and_a_refusing_strict_write_nothing(cli, flags, exit_code):
    before = sorted(Path().iterdir())
    result = cli(f"rewrite stem_dynamic.onnx --json {flags}", exit_code)
    report = json.loads(result.stdout)
    assert report["output"] is None
    assert report["changed"]
    assert sorted(Path().iterdir()) == before


def test_only_selects_by_glob_and_strict_asks_no_more(cli):
    cli("rewrite stem_same.onnx -o out.onnx --only 'depthwise_*' --only pool --strict")
    assert implicit_operators(Path("out.onnx").read_bytes()) == ["Conv"] * 3


def test_in_place_keeps_the_mode_and_a_second_run_touches_nothing(cli):
    path = Path("stem_same_int8.tflite")
    path.chmod(0o640)
    cli(f"rewrite {path} --in-place")
    assert not implicit_operators(path.read_bytes())
    first = path.stat()
    assert first.st_mode & 0o777 == 0o640
    cli(f"rewrite {path} --in-place")
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (first.st_ino, first.st_mtime_ns)


def test_verify_exits_1_on_a_difference(cli):
    assert json.loads(cli("verify stem_same.onnx stem_pad_conv.onnx --json").stdout)["equal"]
    text = cli("verify stem_dynamic.onnx stem_same_int8.tflite", 1).stdout
    assert "The geometry of 6 sites: equal" in text
    assert "The weights of 5 sites: different at 5" in text
    verdict = json.loads(cli("verify stem_same.onnx stem_same_int8.tflite --json", 1).stdout)
    assert verdict["differences"][0] == {
        "name": "conv",
        "message": "input size 224x224 in A; 96x96 in B",
    }
