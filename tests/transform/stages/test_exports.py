"""Real vision exports within 16 MB, against onnxruntime. `make sweeps` runs them all."""

from pathlib import Path

import pytest
from support.staged_runs import check_export, vision_exports

_ONE_OF_A_KIND = (
    *("esrgan_x2_unshuffle.script", "lama.dynamo", "monai_segresnet.dynamo", "nafnet.script"),
    *("swinir.dynamo", "unet_pad_diff_bilinear.script", "vae_kl_decoder.script"),
)


@pytest.mark.parametrize("name", [n for n in vision_exports() if Path(n).stem in _ONE_OF_A_KIND])
def test_each_equals_one_whole_run(name):
    check_export(name)
