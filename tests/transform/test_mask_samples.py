"""`mask` on the shared samples and on some real exports, against the real runtimes."""

import itertools

import pytest
from support.masking import assert_fixed, assert_masks, check_export, in_batches, noise
from support.shared_models import SHARED, entries

import padtool

SAMPLES = entries("masks/index.json")
PADDED = {"N": 3, "T": 24, "H": 12, "W": 16}
SOME_EXPORTS = "unet_interp_size.script", "yolo_flat.dynamo", "demucs.script", "vits_flow.dynamo"
EXPORTS = [e for e in entries("exports/index.json") if any(n in e["model"] for n in SOME_EXPORTS)]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["model"])
def test_each_sample_is_exact_at_every_length_or_refused_by_name(sample):
    content, named = (SHARED / "masks" / sample["model"]).read_bytes(), sample["shape"]
    shape = [PADDED.get(n, n) for n in named]
    if sample["must"] == "refuse":
        with pytest.raises(padtool.PadtoolError, match=f"cannot mask .* '{sample['names']}'"):
            padtool.mask(content, shapes=shape)
        return
    result = padtool.mask(content, shapes=shape)
    assert not result.zero_padding.exact
    assert_fixed(result.model)
    lengths = [
        range(sample["least"], PADDED[n] + 1, sample["period"]) if n in PADDED else [n]
        for n in named[1:]
    ]
    dtype = "int8" if "int8" in sample["model"] else "float32"
    items = [{"x": noise((1, *size), dtype)} for size in itertools.product(*lengths)]
    assert_masks(content, result.model, [({"x": shape}, b) for b in in_batches(items, shape[0])])


def test_an_encoder_that_takes_lengths_of_its_own_is_proved():
    path = SHARED / "exports/idioms/masked_encoder.onnx"
    assert padtool.verify(path, padtool.mask(path).model, runtime=True).equal


@pytest.mark.parametrize("export", EXPORTS, ids=lambda export: export["model"])
def test_real_exports(export):
    assert check_export(SHARED / "exports" / export["model"], export) == "masked"
