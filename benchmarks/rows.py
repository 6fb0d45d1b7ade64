"""What is compared, and the goals that it must reach."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks.exports import EXPORTS
from benchmarks.measure import MB, ROOT, Command, Contender, Figures, module, succeeds

_MOST_MB = 150
_MOST_GROWTH = 14
"""For ten times the graph."""
_SAME_TIME = 1.03
"""Two runs of the same code differ by up to this much."""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
RELEASE = ":/^Release 0.2.0"
"""Git finds the commit by its subject."""
_ONNX_PEERS = "load_save", "onnxsim", "onnxscript"


@dataclass(frozen=True)
class Goal:
    what: str
    value: float
    limit: float
    is_least: bool = False

    @property
    def is_met(self) -> bool:
        return self.value >= self.limit if self.is_least else self.value <= self.limit


@dataclass(frozen=True)
class Bench:
    folder: Path
    compare: Callable[[Mapping[str, Contender]], Mapping[str, Figures]]
    """Measures the contenders and prints their figures."""
    against: str
    """The commit whose padtool the row `exports` compares with."""

    @property
    def outputs(self) -> Path:
        return self.folder / "outputs"

    def model(self, name: str) -> Path:
        path = self.folder / name
        if not path.exists():
            subprocess.run(module("benchmarks.generate", path), cwd=ROOT, check=True)
        return path

    def rewriters(self, name: str, *peers: str) -> dict[str, Contender]:
        """padtool, these peers and `cp`, on one model."""
        model, output = self.model(name), self.outputs / name

        def doing(work: str, command: Command) -> Contender:
            check = module("benchmarks.check", work, model, output)
            return Contender(command, lambda _: succeeds(check))

        contenders = {
            "padtool": doing("explicit", module("padtool", "rewrite", model, "-o", output))
        }
        for peer in peers:
            work = "unchanged" if peer in ("load_save", "repack") else "explicit"
            contenders[peer] = doing(work, module("benchmarks.peers", peer, model, output))
        files = [model, *self.folder.glob(f"{model.stem}.data")]
        return contenders | {"cp": doing("unchanged", ["cp", *files, self.outputs])}

    def in_process(self, work: str, name: str) -> Contender:
        command = module("benchmarks.in_process", work, self.model(name))
        return Contender(command, bool, times_itself=True)

    def ratio(self, **contenders: Contender) -> float:
        """The time of the first, against that of the second."""
        first, second = self.compare(contenders).values()
        return first.seconds / second.seconds

    def executor(self, name: str) -> Contender:
        command = module("benchmarks.executors", name, self.model("mobilenet.onnx"))
        # It checks its own results, and fails if they are wrong.
        return Contender(command, lambda _: True, times_itself=True, environment=_ONE_THREAD)


def _time_against(found: Mapping[str, Figures], peer: str, most: float) -> Goal:
    return Goal(f"time, against {peer}", found["padtool"].seconds / found[peer].seconds, most)


def _faster_than(found: Mapping[str, Figures], peer: str, least: float) -> Goal:
    ratio = found[peer].seconds / found["padtool"].seconds
    return Goal(f"times faster than {peer}", ratio, least, is_least=True)


def _memory(found: Mapping[str, Figures], name: str = "padtool") -> Goal:
    return Goal(f"MB of memory, {name}", found[name].peak_mb, _MOST_MB)


def onnx_400mb(bench: Bench) -> Iterator[Goal]:
    """Rewrite a 396 MB ONNX model: 42 layers of 512 channels"""
    found = bench.compare(bench.rewriters("chain-42-512.onnx", *_ONNX_PEERS))
    for peer, most in (("load_save", 0.5), ("onnxsim", 0.25)):
        runs = zip(found["padtool"].runs, found[peer].runs, strict=True)
        yield Goal(f"time in the worst run, against {peer}", max(a / b for a, b in runs), most)
    yield _memory(found)


def onnx_15mb(bench: Bench) -> Iterator[Goal]:
    """Rewrite MobileNetV2, 14 MB"""
    found = bench.compare(bench.rewriters("mobilenet.onnx", *_ONNX_PEERS))
    yield _faster_than(found, "onnxsim", 1)
    yield _time_against(found, "load_save", 1.3)


def many_nodes(bench: Bench) -> Iterator[Goal]:
    """Rewrite 20,000 SAME convolutions of 4 channels"""
    tenth = bench.rewriters("chain-2000-4.onnx")["padtool"]
    contenders = bench.rewriters("chain-20000-4.onnx", *_ONNX_PEERS)
    found = bench.compare(contenders | {"padtool on 2,000": tenth})
    yield _time_against(found, "onnxsim", 1)
    yield _time_against(found, "padtool on 2,000", _MOST_GROWTH)


def external_3gb(bench: Bench) -> Iterator[Goal]:
    """Inspect 3 GB of uncached external data, and rewrite it into another folder"""
    layers = 320
    model = bench.model(f"external-{layers}-512.onnx")
    data = model.with_suffix(".data")
    inspect = Contender(
        module("padtool", "inspect", model, "--json"),
        lambda printed: printed.count('"spelling": "same_upper"') == layers,
    )
    contenders = bench.rewriters(model.name) | {"inspect": inspect}
    found = bench.compare({name: replace(c, uncached=data) for name, c in contenders.items()})
    if found["cp"].disk_read_mb < 0.9 * data.stat().st_size / MB:
        sys.exit("reads do not show on this file system; give --folder a folder on a disk")
    yield _memory(found)
    yield _memory(found, "inspect")
    yield Goal("MB read from disk, inspect", found["inspect"].disk_read_mb, 1)


def tflite_400mb(bench: Bench) -> Iterator[Goal]:
    """Rewrite a 396 MB TFLite model: 42 layers of 512 channels"""
    found = bench.compare(bench.rewriters("chain-42-512.tflite", "repack"))
    yield _faster_than(found, "repack", 3)
    yield _memory(found)


def small_tensors(bench: Bench) -> Iterator[Goal]:
    """Rewrite 398 MB in 2,700 layers of 64 channels"""
    formats = "onnx", "tflite"
    found = bench.compare({f: bench.rewriters(f"chain-2700-64.{f}")["padtool"] for f in formats})
    yield from map(partial(_memory, found), formats)


def tflite_nodes(bench: Bench) -> Iterator[Goal]:
    """Rewrite 4,000 SAME convolutions in TFLite"""
    padtool, repack = (bench.in_process(w, "chain-4000-4.tflite") for w in ("explicit", "repack"))
    yield Goal("time, against repack", bench.ratio(padtool=padtool, repack=repack), 3)


def run_time_pads(bench: Bench) -> Iterator[Goal]:
    """Rewrite 4,000 convolutions that need run-time pads, side by side and in a chain"""
    fixed = bench.in_process("explicit", "chain-4000-4.onnx")
    for kind in ("branches", "strided"):
        dynamic = bench.in_process("explicit", f"{kind}-4000-4.onnx")
        yield Goal(f"time against fixed, {kind}", bench.ratio(**{kind: dynamic}, fixed=fixed), 15)


def max_pools(bench: Bench) -> Iterator[Goal]:
    """Fold 400 Pads into a chain of max pools, and 40"""
    many, few = (bench.in_process("folded", f"pools-{count}-4.onnx") for count in (400, 40))
    yield Goal("time, against 40", bench.ratio(many=many, few=few), _MOST_GROWTH)


def scaling(bench: Bench) -> Iterator[Goal]:
    """Every command and form on ten times the graph"""
    for names in (
        ("blocks-15-4.onnx", "blocks-150-4.onnx"),
        ("chain-50-4.tflite", "chain-500-4.tflite"),
    ):
        command = module("benchmarks.scaling", *map(bench.model, names))
        environment = {**os.environ, **_ONE_THREAD}
        growth = json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))
        print(f"| {names[1]} | time | memory |\n| --- | --- | --- |")
        for name, (time, memory) in growth.items():
            print(f"| {name} | {time:.1f} | {memory:.1f} |")
        print()
        for what, ratios in zip(
            ("time", "memory"), zip(*growth.values(), strict=True), strict=True
        ):
            yield Goal(f"greatest growth of {what}, {names[1]}", max(ratios), _MOST_GROWTH)


def _check_out(commit: str, folder: str) -> None:
    archive = subprocess.check_output(["git", "archive", commit, "padtool"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def exports(bench: Bench) -> Iterator[Goal]:
    """Every command on the real exports in ../shared, against an earlier commit"""
    if not EXPORTS.exists():
        print("../shared/exports is absent.")
        return
    with tempfile.TemporaryDirectory() as earlier:
        _check_out(bench.against, earlier)
        contenders = {
            name: Contender(module("benchmarks.exports", folder), bool, True, _ONE_THREAD)
            for name, folder in (("padtool", ROOT), (bench.against, Path(earlier)))
        }
        yield _time_against(bench.compare(contenders), bench.against, _SAME_TIME)


def field(bench: Bench) -> Iterator[Goal]:
    """field against inspect, on 20,000 convolutions and on a 3-D U-Net with a grid of 256"""
    for name in ("open-20000-4.onnx", "volume.onnx"):
        contenders = {work: bench.in_process(work, name) for work in ("field", "inspect")}
        yield Goal(f"time against inspect, {name}", bench.ratio(**contenders), 2)


def stream(bench: Bench) -> Iterator[Goal]:
    """A vocoder over 256 frames in chunks of 8, in onnxruntime on one thread"""
    for name in ("vocoder.onnx", "piper.onnx"):
        try:
            model = bench.model(name)
        except subprocess.CalledProcessError:
            print(f"{name} cannot be had here.")
            continue
        contenders = {
            f"{way}, {name}": Contender(
                module("benchmarks.streaming", way, model), bool, True, _ONE_THREAD
            )
            for way in ("offline", "padtool", "overlap", "tract")
        }
        offline, padtool, *peers = (each.seconds for each in bench.compare(contenders).values())
        yield Goal(f"time against offline, {name}", padtool / offline, 1.6)
        for peer, seconds in zip(("overlap", "tract"), peers, strict=True):
            yield Goal(f"times faster than {peer}, {name}", seconds / padtool, 1, is_least=True)


def streamer(bench: Bench) -> Iterator[Goal]:
    """padtool.Streamer against a plain loop over the same file, in chunks of 8"""
    small = ROOT / "models" / "vocoder.onnx"
    for name, model in (("the vocoder", bench.model("vocoder.onnx")), ("the example", small)):
        printed = subprocess.check_output(module("benchmarks.streamer", model), cwd=ROOT, text=True)
        *times, ratio = printed.splitlines()
        print(f"{name}: {', '.join(times)}")
        yield Goal(f"time against a plain loop, {name}", float(ratio), 1.1)


def stream_history(bench: Bench) -> Iterator[Goal]:
    """Stream twenty layers behind one Pad, and with a Pad at each, in chunks of 64"""
    contenders = {
        name: Contender(
            module("benchmarks.streaming", "padtool", bench.model(f"{name}.onnx"), "16384", "64"),
            bool,
            times_itself=True,
            environment=_ONE_THREAD,
        )
        for name in ("nam_padded", "nam_layers")
    }
    yield Goal("time, against a Pad at each layer", bench.ratio(**contenders), 1.5)


def mask(bench: Bench) -> Iterator[Goal]:
    """A masked model against its original at the padded size, in onnxruntime on one thread"""
    for name, real, padded in (
        ("vocoder.onnx", 100, 256),
        ("piper.onnx", 100, 256),
        ("wav2vec2_base.onnx", 68_800, 160_000),
    ):
        try:
            model = bench.model(name)
        except subprocess.CalledProcessError:
            print(f"{name} cannot be had here.")
            continue
        command = module("benchmarks.masking", model, str(real), str(padded))
        found = subprocess.run(
            command, cwd=ROOT, env=os.environ | _ONE_THREAD, stdout=subprocess.PIPE, check=True
        )
        for way, figures in json.loads(found.stdout).items():
            print(f"{name}, {way}:", ", ".join(f"{key} {n:.3g}" for key, n in figures.items()))
            yield Goal(f"time against unmasked, {name}, {way}", figures["ratio"], 1.15)
            yield Goal(f"error in millionths, {name}, {way}", 1e6 * figures["error"], 100)


def stream_command(bench: Bench) -> Iterator[Goal]:
    """padtool stream on the feature encoder of wav2vec2, against release 0.2.0"""
    model, output = bench.model("wav2vec2.onnx"), bench.outputs / "wav2vec2.onnx"
    # -P keeps the current folder, which holds today's padtool, off the path.
    command: Command = [sys.executable, "-P", "-m", "padtool", "stream", model, "-o", output]
    with tempfile.TemporaryDirectory() as earlier:
        _check_out(RELEASE, earlier)
        contenders = {
            name: Contender(
                [*command, "--chunk", "320"],
                lambda printed: "Proved" in printed,
                environment={**_ONE_THREAD, "PYTHONPATH": str(folder)},
            )
            for name, folder in (("padtool", ROOT), ("0.2.0", earlier))
        }
        yield _time_against(bench.compare(contenders), "0.2.0", 1 / 3)


def _large_image(bench: Bench, name: str, most_time: float, *peers: str) -> Iterator[Goal]:
    print("| | CPU s | against whole | private MiB | error |\n" + "| --- " * 5 + "|")
    found, environment = {}, {**os.environ, **_ONE_THREAD}
    for way in ("whole", "stages", *peers):
        command = module("benchmarks.large_images", way, bench.model(name))
        found[way] = each = json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))
        each["time"] = each["seconds"] / found["whole"]["seconds"]
        cells = "{seconds:.1f} | {time:.2f} | {mib:,.0f} | {error:.0e}".format(**each)
        print(f"| {way} | {cells} |", flush=True)
    yield Goal("processor time, against one whole run", found["stages"]["time"], most_time)
    yield Goal("MiB of private memory above start-up", found["stages"]["mib"], 96)
    yield Goal("error, in millionths of the scale", found["stages"]["error"] * 1e6, 100)


def memory_deep(bench: Bench) -> Iterator[Goal]:
    """122 convolutions of 32 channels on 1536x1536 within 64 MiB, in onnxruntime on one thread"""
    return _large_image(bench, "deep.onnx", 1.5, "tiles", "blend")


def memory_gated(bench: Bench) -> Iterator[Goal]:
    """A U-Net with InstanceNorm and a gate on 1536x1536 within 64 MiB, likewise"""
    return _large_image(bench, "gated.onnx", 2, "blend")


def start_up(bench: Bench) -> Iterator[Goal]:
    """padtool --help and padtool calc"""
    contenders = {
        "--help": Contender(module("padtool", "--help"), lambda printed: "rewrite" in printed),
        "calc": Contender(
            module("padtool", "calc", "--size", "224", "--kernel", "3", "--stride", "2"),
            lambda printed: "(0,1)" in printed,
        ),
    }
    bench.compare(contenders)
    for name, contender in contenders.items():
        traced: Command = [sys.executable, "-X", "importtime", *contender.command[1:]]
        trace = subprocess.run(traced, cwd=ROOT, capture_output=True, text=True, check=True).stderr
        imported = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
        if "padtool" not in imported:
            sys.exit("the trace of imports cannot be read")
        yield Goal(f"imports of onnx and numpy, {name}", len(imported & {"onnx", "numpy"}), 0)


def conv2d(bench: Bench) -> Iterator[Goal]:
    """ops.conv2d over the 52 convolutions of MobileNetV2, float32, one thread"""
    peer = bench.executor("onnxruntime_layers")
    found = bench.compare({"padtool": bench.executor("conv2d"), "onnxruntime": peer})
    yield _time_against(found, "onnxruntime", 3)


def run(bench: Bench) -> Iterator[Goal]:
    """padtool.run on MobileNetV2, from the file to the outputs, one thread"""
    peer = bench.executor("reference")
    found = bench.compare({"padtool": bench.executor("run"), "onnx.reference": peer})
    yield _faster_than(found, "onnx.reference", 5)


ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (
        *(onnx_400mb, onnx_15mb, many_nodes, external_3gb, tflite_400mb, small_tensors),
        *(tflite_nodes, run_time_pads, max_pools, scaling, field, stream),
        *(streamer, stream_history, stream_command, mask),
        *(memory_deep, memory_gated),
        *(exports, start_up, conv2d, run),
    )
}
