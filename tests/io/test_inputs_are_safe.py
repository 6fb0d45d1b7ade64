"""No output replaces a file that its command reads, or is more readable than one."""

import os
import shutil
import stat
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.judges import noise
from support.onnx_models import conv, model, node
from support.stored import implicit_operators

import padtool
from padtool._cli import main
from padtool._io.staging import Staging

SHAPE = [1, 4, 8, 8]
MODEL = ["m/model", "m/w.bin"]
ORIGINAL = ["o/model", "o/original.bin"]
LINES = {
    "inspect o/model m/model": [*MODEL, *ORIGINAL],
    "inspect folder": ["folder/a.onnx", "folder/a.bin", "folder/b.onnx"],
    "check folder --target onnxruntime": ["folder/a.onnx", "folder/a.bin", "folder/b.onnx"],
    "field m/model": MODEL,
    "verify o/model m/model --input x.npz": [*MODEL, *ORIGINAL, "x.npz"],
    "rewrite m/model": MODEL,
    "rewrite m/model --like o/model": [*MODEL, *ORIGINAL],
    "fit m/model": MODEL,
    "mask m/model": MODEL,
    "reshape m/model --shape 1x4x6x6": MODEL,
    "stream m/model --chunk 2 --axis 2": MODEL,
}
"""Each command, and the files that it reads."""
WRITERS = [
    line for line in LINES if line.startswith(("rewrite", "fit", "mask", "reshape", "stream"))
]
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


def save(path, data=None, shape=SHAPE):
    Path(path).parent.mkdir(exist_ok=True)
    outside = {"save_as_external_data": True, "location": data, "size_threshold": 0}
    onnx.save(conv(shape, strides=[1, 1]), path, "protobuf", **(outside if data else {}))


@pytest.fixture(autouse=True)
def files(cli):
    umask = os.umask(0o022)
    save("m/model", "w.bin", [1, 4, "t", 8])
    save("o/model", "original.bin", [1, 4, "t", 8])
    save("folder/a.onnx", "a.bin")
    save("folder/b.onnx")
    np.savez("x.npz", x=noise(SHAPE))
    Path("out").mkdir()
    for path in contents():
        path.chmod(0o644)
    yield
    os.umask(umask)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def assert_refused(cli, line):
    before = contents()
    (message,) = cli(line, exit_code=2).stderr.splitlines()
    assert "cannot write" in message or "a model's name" in message, line
    assert contents() == before, line


def with_outputs(line):
    return f"{line} --html out/page" + (" -o out/new" if line in WRITERS else "")


def test_every_command_that_writes_is_tried_here():
    writing = {
        name
        for name, command in main.commands.items()
        if {"html", "output"} & {each.name for each in command.params}
    }
    assert writing - {"run", "tile"} == {line.split()[0] for line in LINES}


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_run_spares_what_it_reads_and_keeps_it_private(cli, link):
    line = "run m/model --input x.npz -o"
    for at, file in enumerate([*MODEL, "x.npz"]):
        link(Path(file).absolute(), f"link{at}.npz")
        assert_refused(cli, f"{line} link{at}.npz")
    os.chmod("x.npz", 0o600)
    cli(f"{line} y.npy")
    assert mode("y.npy") == 0o600


def test_a_command_that_is_not_guarded_cannot_write():
    with pytest.raises(RuntimeError, match="guarded"):
        Staging(Path("new"))


@pytest.mark.parametrize("line", LINES)
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_no_output_replaces_what_is_read(cli, line, link):
    for at, file in enumerate(LINES[line]):
        if link:
            link(Path(file).absolute(), file := f"link{at}")
        if line in WRITERS:
            assert_refused(cli, f"{line} -o {file}")
        assert_refused(cli, f"{line} --html {file}" + (" -o out/new" if line in WRITERS else ""))


@pytest.mark.parametrize("line", WRITERS)
def test_two_outputs_cannot_be_one_file(cli, line):
    Path("alias").symlink_to("out")
    for flags in "-o out/new --html alias/new", "-o out/new --html alias/w.bin", "-o out/w.bin":
        assert_refused(cli, f"{line} {flags}")


def test_in_place_replaces_the_model_alone(cli):
    for file in (*MODEL, *ORIGINAL):
        assert_refused(cli, f"rewrite m/model --like o/model --in-place --html {file}")
    before = contents()
    cli("rewrite m/model --in-place")
    assert [str(path) for path, now in contents().items() if now != before[path]] == ["m/model"]


def test_the_data_of_a_model_that_fails_among_several_is_safe(cli):
    save("folder/b.onnx", shape=[1, 4, "h", "w"])
    before = contents()
    assert "cannot write" in cli("inspect folder --shape 1x4x9x9 --html folder/a.bin", 2).stderr
    assert contents() == before


def test_a_file_that_is_referred_to_is_safe_though_it_is_never_read(cli):
    context = {"embed_mode": 0, "ep_cache_context": "../x.npz", "domain": "com.microsoft"}
    onnx.save(model([node("EPContext", ["x"], ["y"], **context)], SHAPE), "m/compiled.onnx")
    assert_refused(cli, "inspect m/compiled.onnx --html x.npz")
    assert_refused(cli, "rewrite m/compiled.onnx -o x.npz")


def test_the_weights_of_an_onnx_ir_model_are_safe():
    loaded, before = pytest.importorskip("onnx_ir").load("folder/a.onnx"), contents()
    with pytest.raises(padtool.PadtoolError, match="the weights go by that name"):
        padtool.rewrite(loaded, output="folder/a.bin")
    assert contents() == before


def test_save_spares_what_the_command_read(monkeypatch):
    result, before = padtool.rewrite("m/model", like="o/model"), contents()
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir("out")
        for file in ("m/w.bin", *ORIGINAL):
            with pytest.raises(padtool.PadtoolError, match="cannot write"):
                result.save(f"../{file}")
    with pytest.raises(padtool.PadtoolError, match="would replace the input"):
        padtool.stream("m/model", 2, 2).save("m/model")
    assert contents() == before


def test_save_may_replace_the_model_as_in_place_does():
    padtool.rewrite("folder/a.onnx").save("folder/a.onnx")
    assert not implicit_operators(Path("folder/a.onnx").read_bytes())


def overwrite(path):
    """With other content of the same size and time."""
    status, content = os.stat(path), Path(path).read_bytes()
    Path(path).write_bytes(content[:-40] + bytes([content[-40] ^ 1]) + content[-39:])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


MAKERS = {
    "rewrite": padtool.rewrite,
    "fit": padtool.fit,
    "mask": padtool.mask,
    "stream": lambda path, **more: padtool.stream(path, 2, 2, **more),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
@pytest.mark.parametrize("spoil", [overwrite, os.remove])
def test_a_result_gives_the_proved_model_or_an_error(make, spoil):
    first, second, third = (make("m/model", output="out/new") for _ in range(3))
    proved = Path("out/new").read_bytes()
    spoil("out/new")
    assert first.model == proved
    second.save("out/saved")
    assert Path("out/saved").read_bytes() == proved
    spoil("m/model")
    with pytest.raises(padtool.PadtoolError, match="new has changed or is gone"):
        _ = third.model


def test_a_result_outlives_its_input_and_a_change_of_permissions():
    result = padtool.rewrite("folder/b.onnx", output="out/new")
    shutil.rmtree("folder")
    Path("out/new").chmod(0o600)
    assert result.model == Path("out/new").read_bytes()


@pytest.mark.parametrize("how", [{"in_place": True}, {"dry_run": True}])
def test_a_result_that_rests_on_its_input_notices_a_change(how):
    result = padtool.rewrite("folder/b.onnx", **how)
    overwrite("folder/b.onnx")
    with pytest.raises(padtool.PadtoolError, match="has changed"):
        _ = result.model


@pytest.mark.parametrize("spoil", [overwrite, os.remove])
@pytest.mark.parametrize("output", ["m/saved", "out/saved"])
def test_save_refuses_weights_that_have_changed(spoil, output):
    result = padtool.rewrite("m/model")
    spoil("m/w.bin")
    before = contents()
    with pytest.raises(padtool.PadtoolError, match=r"w\.bin has changed or is gone"):
        result.save(output)
    assert contents() == before


def test_an_input_that_changes_between_the_proof_and_the_copy_is_noticed(monkeypatch):
    write = Staging.write

    def late_write(stage, blocks):
        overwrite("folder/b.onnx")
        return write(stage, blocks)

    monkeypatch.setattr(Staging, "write", late_write)
    with pytest.raises(padtool.PadtoolError, match="changed while it was being read"):
        padtool.rewrite("folder/b.onnx", output="out/new")
    assert not os.listdir("out")


@pytest.mark.parametrize("line", LINES)
def test_one_private_input_makes_every_output_private(cli, line):
    def modes():
        cli(with_outputs(line))
        found = {mode(path) for path in Path("out").iterdir()}
        shutil.rmtree("out")
        os.mkdir("out")
        return found

    assert modes() == {0o644}
    for file in LINES[line]:
        os.chmod(file, 0o600)
        assert modes() == {0o600}, file
        os.chmod(file, 0o644)


@pytest.mark.parametrize(
    ("of_input", "of_old_output", "expected"),
    [
        (0o400, None, 0o600),
        (0o444, None, 0o644),
        (0o777, None, 0o644),
        (0o640, None, 0o640),
        (0o604, None, 0o600),
        (0o600, 0o666, 0o600),
        (0o640, 0o664, 0o660),
        (0o644, 0o600, 0o600),
        (0o644, 0o664, 0o664),
    ],
)
@pytest.mark.parametrize("later", [False, True])
def test_the_mode_of_an_output(of_input, of_old_output, expected, later):
    os.chmod("folder/b.onnx", of_input)
    if of_old_output:
        Path("new").touch()
        os.chmod("new", of_old_output)
    result = padtool.rewrite("folder/b.onnx", output=None if later else "new")
    if later:
        os.remove("folder/b.onnx")
        result.save("new")
    assert mode("new") == expected


def test_a_temporary_file_is_private_while_it_is_written(monkeypatch):
    stage, seen = Staging._stage, set()

    def watched(staging, target, writer):
        def write(file):
            seen.add(mode(file.fileno()))
            writer(file)

        return stage(staging, target, write)

    monkeypatch.setattr(Staging, "_stage", watched)
    os.chmod("m/model", 0o600)
    padtool.rewrite("m/model", output="out/new", html="out/page")
    assert seen == {0o600}


@needs_root
def test_another_group_or_owner_gains_nothing():
    os.chown("folder/b.onnx", 1234, 5678)
    os.chmod("folder/b.onnx", 0o640)
    Path("theirs").touch()
    os.chown("theirs", 4321, 4321)
    padtool.rewrite("folder/b.onnx", output="new", html="theirs")
    assert (mode("new"), mode("theirs"), os.stat("theirs").st_uid) == (0o600, 0o600, 0)


@needs_root
def test_in_place_keeps_the_owner_and_the_group():
    os.chown("folder/b.onnx", 1234, 5678)
    os.chmod("folder/b.onnx", 0o640)
    assert padtool.rewrite("folder/b.onnx", in_place=True).changed
    status = os.stat("folder/b.onnx")
    assert (status.st_uid, status.st_gid, mode("folder/b.onnx")) == (1234, 5678, 0o640)
