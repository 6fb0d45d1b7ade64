"""Runs a command again and again, and signals it one step later each time.

`python interrupt.py SIGNAL FOLDER ARGUMENT...` works in copies FOLDER-0, FOLDER-1, ... until a run
gets through, and prints each exit code. A step is the start or end of a call that changes a file.
"""

import contextlib
import io
import itertools
import multiprocessing
import os
import shutil
import signal
import sys

from padtool._cli import main

CHANGES = {"chmod", "close", "flush", "link", "mkdir", "open", "rename", "replace", "write"}
CHANGERS = type(os) | io.BufferedWriter | io.BufferedRandom


def run(arguments, step=None, number=None):
    steps = itertools.count()

    def watch(frame, event, function):
        if event not in ("c_call", "c_return") or function.__name__ not in CHANGES:
            return
        if isinstance(function.__self__, CHANGERS) and next(steps) == step:
            signal.raise_signal(number)

    with contextlib.redirect_stdout(io.StringIO()):
        sys.setprofile(watch if number else None)
        main(arguments)


if __name__ == "__main__":
    name, folder, *arguments = sys.argv[1:]
    # A shell starts a background job with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Forks of a process that has done the work once need import nothing.
    os.chdir(shutil.copytree(folder, f"{folder}-whole"))
    with contextlib.suppress(SystemExit):
        run(arguments)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for step in itertools.count():
        os.chdir(shutil.copytree(folder, f"{folder}-{step}"))
        child = multiprocessing.get_context("fork").Process(
            target=run, args=(arguments, step, signal.Signals[name])
        )
        child.start()
        child.join()
        print(child.exitcode, flush=True)
        if child.exitcode in (0, 1, 2):
            break
