"""Files as people have them: links, permissions, odd names, pipes, and what is no model."""

import os
import resource
import shlex
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import onnx
import pytest
from support.judges import assert_same, noise, run_onnx, run_tflite
from support.onnx_models import conv, model, node, weights
from support.stored import implicit_operators
from support.tflite_models import window_model

import padtool
from padtool._io.files import open_source

SHAPE = [1, 4, 8, 8]
FEEDS = {"x": noise(SHAPE)}
EXPECTED = run_onnx(conv(SHAPE), FEEDS)


def save_external(path, location):
    """Writes the model alone, and returns what belongs in its data file."""
    built = conv(SHAPE)
    tensor = built.graph.initializer[0]
    data = tensor.raw_data
    onnx.external_data_helper.set_external_data(tensor, str(location))
    tensor.ClearField("raw_data")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(built.SerializeToString())
    return data


def assert_rewritten(path):
    assert not implicit_operators(path.read_bytes())
    assert_same(run_onnx(onnx.load(path, "protobuf"), FEEDS), EXPECTED)


@pytest.mark.parametrize("way", ["absolute", "climbing", "link", "linked folder", "two folders"])
def test_data_outside_the_folder_is_refused_by_every_command(tmp_path, way):
    path, outside = tmp_path / "in/m.onnx", tmp_path / "elsewhere/w.bin"
    names = {"absolute": outside, "climbing": "../elsewhere/w.bin", "linked folder": "sub/w.bin"}
    outside.parent.mkdir()
    outside.write_bytes(save_external(path, names.get(way, "w.bin")))
    path.with_name("w.bin").symlink_to(outside)
    path.with_name("sub").symlink_to(outside.parent)
    if way == "two folders":
        path.symlink_to(path.rename(tmp_path / "blob"))
    for command in (padtool.inspect, padtool.rewrite, padtool.verify):
        with pytest.raises(padtool.PadtoolError, match="the model's folder"):
            command(path)
    with pytest.raises(padtool.PadtoolError, match="the model's folder"):
        padtool.run(path, FEEDS)


@pytest.fixture
def cached(tmp_path):
    """As in a Hugging Face cache: read-only blobs, and a snapshot of links to them."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/abc/onnx"
    (blobs / "2").write_bytes(save_external(blobs / "1", "m.onnx_data"))
    snapshot.mkdir(parents=True)
    for name, blob in (("m.onnx", "1"), ("m.onnx_data", "2")):
        (blobs / blob).chmod(0o444)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    return snapshot / "m.onnx"


def test_a_cache_of_links_works_and_the_output_is_ordinary_files(cached, tmp_path):
    assert_same([padtool.run(cached, FEEDS)["y"]], EXPECTED)
    padtool.rewrite(cached, output=tmp_path / "out.onnx")
    assert_rewritten(tmp_path / "out.onnx")
    assert padtool.verify(cached, tmp_path / "out.onnx").equal
    (tmp_path / "ordinary").touch()
    modes = {(tmp_path / name).lstat().st_mode for name in ("out.onnx", "m.onnx_data", "ordinary")}
    assert len(modes) == 1


def hub_cache(hub, shared):
    """Today's layout, in which a repository's blob may be a link to one that all of them share."""
    repository = hub / "models--org--net"
    snapshot, blobs = repository / "snapshots/abc/onnx", repository / "blobs"
    (blobs / "data").write_bytes(save_external(blobs / "model", "m.onnx_data"))
    snapshot.mkdir(parents=True)
    for name, blob in (("m.onnx", "model"), ("m.onnx_data", "data")):
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    for blob in shared:
        (hub / "blobs" / blob[:2]).mkdir(parents=True)
        (blobs / blob).rename(hub / "blobs" / blob[:2] / blob)
        (blobs / blob).symlink_to(f"../../blobs/{blob[:2]}/{blob}")
    return snapshot / "m.onnx"


@pytest.mark.parametrize("shared", [["model"], ["data"], ["model", "data"]])
def test_either_file_may_be_a_blob_that_repositories_share(tmp_path, shared):
    path = hub_cache(tmp_path / "hub", shared)
    assert_same([padtool.run(path, FEEDS)["y"]], EXPECTED)
    padtool.rewrite(path, output=tmp_path / "out.onnx")
    assert padtool.verify(path, tmp_path / "out.onnx").equal
    shutil.rmtree(tmp_path / "hub")
    assert_rewritten(tmp_path / "out.onnx")


def test_the_runtime_finds_data_in_a_cache(tmp_path):
    verdict = padtool.verify(hub_cache(tmp_path / "hub", ["data"]), runtime=True)
    assert (verdict.differences, verdict.unchecked) == ([], [])


def test_a_cache_is_no_way_to_other_files(tmp_path):
    path = hub_cache(tmp_path / "hub", [])
    data = path.with_name("m.onnx_data").resolve()
    data.symlink_to(data.rename(tmp_path / "hub/private"))
    with pytest.raises(padtool.PadtoolError, match="a link out of the model's folder"):
        padtool.inspect(path)


def test_a_shared_blob_is_not_rewritten_in_place(tmp_path):
    path = hub_cache(tmp_path / "hub", ["model"])
    content = path.read_bytes()
    with pytest.raises(padtool.PadtoolError, match="shares it among models"):
        padtool.rewrite(path, in_place=True)
    assert path.read_bytes() == content


@pytest.mark.parametrize("name", ["sub/../w.bin", "./w.bin", "a/b/../../c/../w.bin"])
def test_data_may_be_named_by_a_detour_inside_the_folder(tmp_path, name):
    path, output = tmp_path / "in/m.onnx", tmp_path / "m.onnx"
    path.with_name("w.bin").write_bytes(save_external(path, name))
    padtool.rewrite(path, output=output)
    assert padtool.verify(path, output).equal
    shutil.rmtree(path.parent)
    assert_rewritten(output)
    assert_same(run_onnx(output, FEEDS), EXPECTED)


@pytest.mark.parametrize("name", ["../in/w.bin", "sub/../../w.bin", "link/../w.bin"])
def test_a_detour_may_not_leave_the_folder(tmp_path, name):
    path = tmp_path / "in/m.onnx"
    data = save_external(path, name)
    for folder in (tmp_path, path.parent):
        (folder / "w.bin").write_bytes(data)
    path.with_name("link").symlink_to(path.parent)
    with pytest.raises(padtool.PadtoolError, match="the model's folder"):
        padtool.inspect(path)


@pytest.mark.parametrize("as_proto", [False, True])
@pytest.mark.parametrize("saved_later", [False, True])
def test_a_model_in_memory_is_saved_only_beside_its_data(tmp_path, as_proto, saved_later):
    path = tmp_path / "in/m.onnx"
    path.with_name("w.bin").write_bytes(save_external(path, "w.bin"))
    given = onnx.load(path, load_external_data=False) if as_proto else path.read_bytes()

    def write(output):
        if saved_later:
            padtool.rewrite(given).save(output)
        else:
            padtool.rewrite(given, output=output)

    with pytest.raises(padtool.PadtoolError, match=r"'w.bin' is missing.*the model's path"):
        write(tmp_path / "out.onnx")
    assert os.listdir(tmp_path) == ["in"]
    with pytest.raises(padtool.PadtoolError, match="the weights go by that name"):
        write(path.with_name("w.bin"))
    write(path.with_name("out.onnx"))
    assert_rewritten(path.with_name("out.onnx"))


def test_no_output_is_written_whose_data_would_be_refused(cached):
    with pytest.raises(padtool.PadtoolError, match="choose another folder"):
        padtool.rewrite(cached, output=cached.with_name("out.onnx"))
    assert sorted(os.listdir(cached.parent)) == ["m.onnx", "m.onnx_data"]


def test_data_is_not_written_through_a_link_out_of_the_output_folder(tmp_path):
    for name in ("in/sub", "out", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "in/sub/w.bin").write_bytes(save_external(tmp_path / "in/m.onnx", "sub/w.bin"))
    (tmp_path / "out/sub").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(padtool.PadtoolError, match="choose another folder"):
        padtool.rewrite(tmp_path / "in/m.onnx", output=tmp_path / "out/m.onnx")
    assert not os.listdir(tmp_path / "elsewhere")


def test_equal_data_in_the_output_folder_is_left_alone(tmp_path):
    data = save_external(tmp_path / "in/m.onnx", "w.bin")
    for name in ("in/w.bin", "w.bin"):
        (tmp_path / name).write_bytes(data)
    inode = (tmp_path / "w.bin").stat().st_ino
    padtool.rewrite(tmp_path / "in/m.onnx", output=tmp_path / "m.onnx")
    assert_rewritten(tmp_path / "m.onnx")
    assert (tmp_path / "w.bin").stat().st_ino == inode


def test_more_data_files_than_may_be_open(tmp_path):
    built = conv(SHAPE)
    built.graph.initializer.extend(
        onnx.numpy_helper.from_array(noise(9), f"t{n}") for n in range(50)
    )
    (tmp_path / "in").mkdir()
    each_alone = {"all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(built, tmp_path / "in/m.onnx", save_as_external_data=True, **each_alone)
    subprocess.run(
        [sys.executable, "-m", "padtool", "rewrite", "in/m.onnx", "-o", "m.onnx"],
        cwd=tmp_path,
        check=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32)),
    )
    assert_rewritten(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "name", ["M.ONNX", "model", "mod\xe8le \u6a21\u578b.onnx", "[b]*.onnx", "caf\udce9", "n" * 255]
)
def test_odd_paths(cli, name):
    for folder in ("my models", "r\xe9sultats"):
        Path(folder).mkdir()
    Path("my models", name).write_bytes(conv(SHAPE).SerializeToString())
    assert "same_upper" in cli(f"inspect 'my models/{name}'").stdout
    cli(f"rewrite 'my models/{name}' -o 'r\xe9sultats/{name}'")
    assert_rewritten(Path("r\xe9sultats", name))


def test_a_null_byte_in_a_path_is_bad_input():
    with pytest.raises(padtool.PadtoolError, match="no such file"):
        padtool.inspect("a\0b")
    with pytest.raises(padtool.PadtoolError, match="null byte"):
        padtool.rewrite(conv(SHAPE), output="a\0b")


@pytest.mark.parametrize("name", [b"", b"twin", b"\x1b[2J[red]\xff"])
def test_unnamed_same_named_and_garbled_nodes_keep_their_names(name):
    stand_in = "@" * len(name)
    nodes = [node("Conv", [x, "w"], [y], stand_in, auto_pad="SAME_UPPER") for x, y in ("xz", "zy")]
    built = model(nodes, SHAPE, {"w": weights(3, 2, channels=4)})
    field = bytes([0x1A, len(name)])
    content = built.SerializeToString().replace(field + stand_in.encode(), field + name)
    result = padtool.rewrite(content).model
    assert not implicit_operators(result)
    assert result.count(field + name) == content.count(field + name)
    unnamed = onnx.load_from_string(result)
    for each in (*built.graph.node, *unnamed.graph.node):
        each.ClearField("name")
    assert_same(run_onnx(unnamed, FEEDS), run_onnx(built, FEEDS))


@pytest.mark.parametrize(
    ("line", "exit_code"),
    [
        ("inspect . >&-", 0),
        ("inspect . missing >&- 2>&- <&-", 2),
        ("inspect missing 2</dev/null", 2),
        ("inspect stem_same.onnx 1</dev/null", 2),
        ("--help 1</dev/null", 2),
        ("--no-such-flag 2</dev/null", 2),
        ("rewrite m.onnx -o out >&- 2>&-", 0),
    ],
)
def test_a_closed_or_unwritable_stream_gives_no_traceback(cli, line, exit_code):
    onnx.save(conv(SHAPE), "m.onnx")
    command = f"{shlex.quote(sys.executable)} -m padtool {line}"
    run = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert run.returncode == exit_code
    assert all(each.startswith("padtool: ") for each in run.stderr.splitlines())
    if "-o" in line:
        assert_rewritten(Path("out"))


@pytest.mark.parametrize(
    ("line", "exit_code"),
    [
        ("inspect .", 0),
        ("rewrite stem_same.onnx -o out --json", 0),
        ("verify stem_same.onnx stem_same_int8.tflite", 1),
    ],
)
def test_a_closed_pipe_is_quiet_and_keeps_the_exit_code(cli, line, exit_code):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [sys.executable, "-m", "padtool", *line.split()]
        run = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (run.returncode, run.stderr) == (exit_code, b"")
    assert Path("out").exists() == ("-o" in line)


def test_a_file_that_shrinks_under_the_reader_is_an_error(tmp_path):
    (tmp_path / "m").write_bytes(bytes(100_000))
    with open_source(tmp_path / "m") as source:
        os.truncate(tmp_path / "m", 10)
        with pytest.raises(padtool.PadtoolError, match="shrank"):
            source.joined([range(100_000)])


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_a_rewrite_holds_no_weights_in_memory(tmp_path, format):
    ballast = [bytes([n]) * 200_000 for n in range(200)]
    if format == "onnx":
        built = conv(SHAPE)
        for at, raw in enumerate(ballast):
            built.graph.initializer.add(name=f"t{at}", data_type=2, dims=[len(raw)], raw_data=raw)
        content, run, feeds = built.SerializeToString(), run_onnx, FEEDS
    else:
        built = window_model("CONV_2D", (8, 8))
        for raw in ballast:
            built.buffer(raw)
        content, run, feeds = built.pack(), run_tflite, {"x": noise([1, 8, 8, 2])}
    (tmp_path / "m").write_bytes(content)
    padtool.rewrite(tmp_path / "m", output=tmp_path / "imports are done")
    tracemalloc.start()
    padtool.rewrite(tmp_path / "m", output=tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(content) / 5
    written = (tmp_path / "out").read_bytes()
    assert_same(run(written, feeds), run(content, feeds))
    assert not implicit_operators(written)
    assert all(raw in written for raw in ballast[::50])
