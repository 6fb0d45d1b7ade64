"""Coverage-guided damage to one format's reader, and to the commands behind it. Needs atheris.

python -m support.fuzz onnx|tflite [-max_total_time=300 and other libFuzzer flags]
"""

import importlib
import pkgutil
import random
import sys
import tempfile
import zlib
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["padtool"], enable_loader_override=False):
    import padtool

    # padtool imports most of itself on first use, which would be too late to instrument.
    for module in pkgutil.walk_packages(padtool.__path__, "padtool."):
        if module.name != "padtool.__main__":
            importlib.import_module(module.name)

from support.damage import FORMS, commands, fixed_models, outcome, sound_model, whole_model_commands
from support.stored import is_tflite

WHOLE_MODEL = "field", "fit", "stream", "mask", "reshape", "run", "tile"


def try_input(content):
    if outcome(lambda: padtool.inspect(content)) == "result":
        choice = zlib.crc32(content)
        calls = commands(content, content, None, choice)
        calls |= whole_model_commands(content, content, choice)
        outcome(calls[FORMS[choice % len(FORMS)]])
        outcome(calls[WHOLE_MODEL[choice // len(FORMS) % len(WHOLE_MODEL)]])


if __name__ == "__main__":
    script, format, *flags = sys.argv
    models = [*fixed_models(), *(sound_model(random.Random(seed)) for seed in range(60))]
    with tempfile.TemporaryDirectory() as corpus:
        for at, content in enumerate(models):
            if is_tflite(content) == (format == "tflite"):
                Path(corpus, str(at)).write_bytes(content)
        atheris.Setup([script, "-timeout=30", "-rss_limit_mb=2048", *flags, corpus], try_input)
        atheris.Fuzz()
