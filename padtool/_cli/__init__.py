"""The `padtool` command. Each subcommand has a file with its flags and its terminal text."""

from __future__ import annotations

import atexit
import gc
import io
import signal
import sys
from typing import Any

import click

from padtool._cli import calc, check, field, fit, inspect, rewrite, stream, targets, verify
from padtool._cli.output import (
    BAD_INPUT,
    abandon_stdout_if_broken,
    complain,
    replace_closed_streams,
)
from padtool._core.errors import PadtoolError
from padtool._core.garbage import NEW_OBJECTS_PER_COLLECTION

_BY_SIGNAL = 128


class _Commands(click.Group):
    """Runs a subcommand, and turns bad input and signals into exit codes."""

    def main(self, *args: Any, **options: Any) -> Any:
        replace_closed_streams()
        try:
            return super().main(*args, **options)
        except OSError as error:
            # As when click cannot print the help or a usage error.
            abandon_stdout_if_broken()
            complain(PadtoolError(str(error)))
            sys.exit(BAD_INPUT)

    def invoke(self, ctx: click.Context) -> object:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        # The graph stays alive until the end, and taking it apart at exit would be wasted.
        gc.set_threshold(NEW_OBJECTS_PER_COLLECTION)
        atexit.register(gc.freeze)
        # Leaving by an exception removes the temporary files.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_BY_SIGNAL + number))
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(_BY_SIGNAL + signal.SIGINT)
        except PadtoolError as error:
            complain(error)
            ctx.exit(BAD_INPUT)


@click.group(
    cls=_Commands,
    commands=[
        inspect.inspect,
        rewrite.rewrite,
        verify.verify,
        check.check,
        field.field,
        fit.fit,
        stream.stream,
        targets.targets,
        calc.calc,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="padtool")
def main() -> None:
    """Show how an ONNX or TFLite model pads, rewrite that padding, and prove the result.

    A site is one convolution, pool or Pad. A target is a runtime or converter.

    Exit codes: 0 done, 1 a difference or a broken rule was found, 2 bad usage or bad input.
    """
