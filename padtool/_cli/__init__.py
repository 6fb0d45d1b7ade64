"""The `padtool` command. It runs a subcommand, and turns bad input and signals into exit codes."""

from __future__ import annotations

import atexit
import gc
import io
import os
import signal
import sys
from typing import Any

import click

from padtool._cli import calc, sites, whole_models
from padtool._cli.output import BAD_INPUT, abandon_stdout_if_broken, complain
from padtool._core.errors import PadtoolError

_BY_SIGNAL = 128
_NEW_OBJECTS_PER_COLLECTION = 2_000_000
_PROBLEMS = {
    "To see how a model pads": ["inspect", "calc"],
    "My target refuses this model": ["check", "rewrite", "targets"],
    "My port gives other numbers": ["verify"],
    "It fails at some sizes": ["fit"],
    "I need another size": ["reshape"],
    "My batch or fixed shape gives other numbers": ["mask"],
    "It runs out of memory": ["run"],
    "My tiles have seams": ["field"],
    "My audio clicks": ["stream"],
    "My arena is too small": ["tile"],
}
"""The headings of --help, as in the README's table."""


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for problem, names in _PROBLEMS.items():
            rows = [(n.ljust(width), self.commands[n].get_short_help_str(limit=80)) for n in names]
            with formatter.section(problem):
                formatter.write_dl(rows)

    def main(self, *args: Any, **options: Any) -> Any:
        # Otherwise the next file to be opened would take a closed stream's number, and its text.
        for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
            if getattr(sys, name) is None:
                setattr(sys, name, open(os.devnull, mode, errors="backslashreplace"))  # noqa: SIM115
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
        gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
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
    commands=[*sites.COMMANDS, *whole_models.COMMANDS, calc.calc],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="padtool")
def main() -> None:
    """Show how an ONNX or TFLite model pads, rewrite that padding, and prove the result.

    A site is one convolution, pool or Pad. A target is a runtime or converter.

    Exit codes: 0 done, 1 a difference or a broken rule was found, 2 bad usage or bad input.
    """
