"""Opens a model where it is to run: on the executor, or in its real runtime."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from padtool._analysis.rules.products import is_hybrid
from padtool._analysis.sites import WindowSite
from padtool._core.errors import PadtoolError
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.values import Array
from padtool._io.files import Source
from padtool._run.executor import Executor, executor_for
from padtool._run.feeds import Feeds
from padtool._run.runtimes import (
    RuntimeFailed,
    Session,
    one_line,
    open_in_runtime,
    open_in_worker,
    require_runtime,
    runtime_name,
)
from padtool._run.trace import Port, Trace

_QUANTISED_TYPES = "int8", "uint8", "int16"


class DoesNotRun(PadtoolError):
    """A run gave no result. It `is_unsure` if that shows no fault of a model under test."""

    def __init__(self, message: str, node: str = "", is_unsure: bool = False) -> None:
        super().__init__(message)
        self.node, self.is_unsure = node, is_unsure


@dataclass(frozen=True)
class Runnable:
    """A model with its name in messages, and the place where it runs."""

    label: str
    source: Source
    model: Model
    in_runtime: bool = False
    is_judged: bool = True
    """Whether it is under test. If not, a run that fails only leaves the question open."""
    providers: tuple[str, ...] = ()
    """Those of onnxruntime that `open` uses, in place of the CPU."""

    @cached_property
    def executor(self) -> Executor:
        return executor_for(self.model)

    @cached_property
    def inputs(self) -> dict[str, Port]:
        return {port.name: port for port in self.executor.inputs}

    @cached_property
    def has_quantised_data(self) -> bool:
        """Whether it rounds floats to integers, or has a layer that computes on integers."""
        analysis, nodes = self.model.analysis, self.model.analysis.graph.nodes
        layers = (site.layer for site in analysis.sites if isinstance(site, WindowSite))
        weighted = ops.WindowOp | ops.Product | ops.Recurrent
        operands = (analysis.values.operands(n) for n in nodes if isinstance(n.op, weighted))
        return (
            analysis.quantises
            or any(node.output and node.output.zero_point is not None for node in nodes)
            or any("int" in (layer.dtype or "") for layer in layers)
            or any(is_hybrid(x) or x[0].dtype in _QUANTISED_TYPES for x in operands)
        )

    def open(
        self,
        is_optimised: bool | None = None,
        tick: Callable[[], None] = lambda: None,
        is_frugal: bool = False,
    ) -> Session:
        """Opens it in this process, for any number of runs on a user's data.

        A runtime's optimisations change how integers round, so unless `is_optimised` says
        otherwise they are on only for a model without quantised data. The executor calls `tick`
        after each operator. If it `is_frugal`, a runtime saves memory and idle threads sleep.
        """
        if not self.in_runtime:
            return lambda feeds: self._on_executor(feeds, Trace(has_users_input=True, tick=tick))
        require_runtime(self.model)
        if is_optimised is None:
            is_optimised = not self.has_quantised_data
        try:
            call, names = open_in_runtime(
                self.source, self.model, self.providers, is_optimised, is_frugal
            )
        except PadtoolError:
            raise
        # Each runtime has exceptions of its own.
        except Exception as error:
            raise self._refused(error) from None

        def run(feeds: Mapping[str, Array]) -> Feeds:
            try:
                return dict(zip(names, call(feeds), strict=False))
            except Exception as error:
                raise self._refused(error) from None

        return run

    @contextmanager
    def open_for_proof(self) -> Iterator[Session]:
        """Opens it for made-up data: within the limits of work, and apart from any crash."""
        if not self.in_runtime:
            yield lambda feeds: self._on_executor(feeds, Trace())
            return
        with open_in_worker(self.source, self.model, self.has_quantised_data) as session:

            def run(feeds: Mapping[str, Array]) -> Feeds:
                try:
                    return session(feeds)
                except RuntimeFailed as error:
                    raise self._refused(error, error.is_unsure) from None

            yield run

    def run(self, runs: Sequence[Feeds], tick: Callable[[], None] = lambda: None) -> list[Feeds]:
        """Runs on each in turn, for a proof."""
        results = []
        with self.open_for_proof() as session:
            for feeds in runs:
                results.append(session(feeds))
                tick()
        return results

    def _refused(self, error: Exception, is_unsure: bool = False) -> DoesNotRun:
        message = f"{runtime_name(self.model)} does not run {self.label}: {one_line(error)}"
        return DoesNotRun(message, is_unsure=is_unsure or not self.is_judged)

    def _on_executor(self, feeds: Mapping[str, Array], trace: Trace) -> Feeds:
        self.executor.run(feeds, trace)
        if all(port.name in trace.outputs for port in self.executor.outputs):
            return trace.outputs
        if not (stop := trace.stop):
            raise DoesNotRun(f"{self.label} does not run: an output is missing", is_unsure=True)
        message = f"{self.label} does not run: at {stop.name}, {stop.message}"
        raise DoesNotRun(message, stop.name, is_unsure=stop.blame != "model" or not self.is_judged)


def for_user(
    source: Source, model: Model, runtime: bool, providers: str | Sequence[str] | None
) -> Runnable:
    """Sets a model to run where a user's keywords say. A provider implies the runtime."""
    names = (providers,) if isinstance(providers, str) else tuple(providers or ())
    if not all(isinstance(name, str) for name in names):
        raise PadtoolError(f"providers must be names, such as 'CUDA', not {providers!r}")
    if names and model.format != "onnx":
        raise PadtoolError("--provider is for onnxruntime, and a TFLite model runs in LiteRT")
    if runtime or names:
        require_runtime(model)
    return Runnable("the model", source, model, bool(runtime or names), providers=names)
