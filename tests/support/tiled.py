"""Writes tiles that no search has chosen, and holds tiled models against LiteRT."""

from random import Random

from ai_edge_litert import schema_py_generated as schema
from tflite_builder import Model

from padtool._formats import read
from padtool._formats.tflite.arena import entry_of
from padtool._graph.patch import Patch
from padtool._io.files import Source
from padtool._transform.tiles.candidates import Candidates
from padtool._transform.tiles.costs import ArenaCosts
from padtool._transform.tiles.stage import BORDERS, TilePlan
from support.judges import assert_same, interpreter, run_tflite
from support.micro_nets import MicroNet, feeds_for


def with_any_stage(content, seed, count):
    """Yields the model with one stage each: any run of operators, cut at any cells."""
    random, costs = Random(seed), ArenaCosts(read(Source(content), {}))
    candidates = Candidates(costs, most_work=float("inf"))
    ends = range(len(costs.nodes))
    found = [each for last in ends for each in candidates.ending_at(last, 0)]
    for first, last, grid, *_ in random.choices(found, k=count) if found else ():
        lengths = entry_of(costs.nodes[last].output).shape[1:3]
        inner = (
            random.sample(range(1, n), min(k, 4) - 1) for n, k in zip(lengths, grid, strict=True)
        )
        cuts = tuple((0, *sorted(own), n) for own, n in zip(inner, lengths, strict=True))
        plan = TilePlan(first, last, cuts, random.choice(BORDERS), random.randrange(3))
        yield with_stage(costs, plan)


def with_stage(costs, plan):
    stage, model = costs.emit(plan), costs.model
    return Source(model.data).joined(model.write(Patch(replaced={stage.output: stage.joined})))


def assert_same_in_litert(content, new, batch=2):
    """LiteRT's reference kernels give the same bits, also for floats."""
    feeds = feeds_for(interpreter(content).get_input_details(), batch=batch)
    assert_same(run_tflite(new, feeds), run_tflite(content, feeds))


def mobile_net(is_blind=False):
    """Class scores from a stem and two blocks, padded as PyTorch does.

    If it `is_blind`, its scores saturate on every input.
    """
    net = MicroNet(1)
    x = net.conv(net.conv(net.input(64, 64, 3), 8, (3, 3), (2, 2)), 48)
    x = net.conv(net.conv(net.pad(x, (1, 1), (1, 1)), None, (3, 3), (2, 2), is_same=False), 8)
    x = net.add(x, net.conv(net.conv(net.conv(x, 24), None, (3, 3)), 8))
    net.graph.output(scores := net.mean(x))
    if is_blind:
        net.graph.table.tensors[scores].quantization.scale = [1000.0]
    return net.model.pack()


def unpacked(content):
    return schema.ModelT.InitFromPackedBuf(bytearray(content))


def packed(table):
    model = Model()
    model.table = table
    return model.pack()
