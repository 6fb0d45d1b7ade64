"""Ten small PyTorch networks with random weights. None of them is among the shared exports."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers
from diffusers.models.autoencoders.autoencoder_oobleck import OobleckDecoder
from torch import nn
from torch.nn import functional
from transformers.models.dac.modeling_dac import DacEncoder
from transformers.models.mimi.modeling_mimi import MimiEncoder


class Architecture(NamedTuple):
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    """Of an input. Every axis behind the channels is dynamic."""
    is_local: bool = True
    """Whether exact tiles exist, or with one dynamic axis an exact stream."""


class Features(nn.Module):
    """The last feature map of a backbone from `transformers`."""

    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone

    def forward(self, x):
        return self.backbone(x, return_dict=True).last_hidden_state


def convnext():
    config = transformers.ConvNextConfig(
        num_stages=3, hidden_sizes=[8, 16, 16], depths=[1, 1, 1], layer_scale_init_value=0.5
    )
    return Features(transformers.ConvNextModel(config))


def mobilenet_v1():
    """It computes TensorFlow's SAME from the size of each layer's input."""
    config = transformers.MobileNetV1Config(depth_multiplier=0.02, tf_padding=True)
    backbone = transformers.MobileNetV1Model(config)
    backbone.layer = backbone.layer[:8]
    return Features(backbone)


def bit():
    config = transformers.BitConfig(
        embedding_size=8, hidden_sizes=[32, 32], depths=[1, 1], num_groups=2
    )
    return Features(transformers.BitModel(config))


def fsrcnn():
    layers = [nn.Conv2d(1, 8, 5, padding=2), nn.PReLU(8), nn.Conv2d(8, 4, 1), nn.PReLU(4)]
    layers += [nn.Conv2d(4, 4, 3, padding=1), nn.PReLU(4), nn.Conv2d(4, 8, 1), nn.PReLU(8)]
    return nn.Sequential(*layers, nn.ConvTranspose2d(8, 1, 9, 3, padding=4, output_padding=2))


class ResidualU(nn.Module):
    """A block of U2-Net: pools that round up, and bilinear upsampling to each skip's size."""

    def __init__(self, width=4):
        super().__init__()

        def layer(inputs, dilation=1):
            conv = nn.Conv2d(inputs, width, 3, padding=dilation, dilation=dilation)
            return nn.Sequential(conv, nn.BatchNorm2d(width), nn.ReLU())

        self.first, self.middle = layer(3), layer(width, 2)
        self.down = nn.ModuleList(layer(width) for _ in range(3))
        self.up = nn.ModuleList(layer(2 * width) for _ in range(3))

    def forward(self, x):
        residual = x = self.first(x)
        skips = []
        for layer in self.down:
            x = layer(functional.max_pool2d(x, 2, ceil_mode=True) if skips else x)
            skips.append(x)
        x = self.middle(x)
        for layer in self.up:
            x = layer(torch.cat([x, skips.pop()], 1))
            if skips:
                x = functional.interpolate(x, size=skips[-1].shape[2:], mode="bilinear")
        return x + residual


def dac_encoder():
    return DacEncoder(transformers.DacConfig(encoder_hidden_size=4, downsampling_ratios=[2, 4]))


def mimi_encoder():
    config = transformers.MimiConfig(hidden_size=8, num_filters=4, upsampling_ratios=[5, 4])
    return MimiEncoder(config)


def oobleck_decoder():
    return OobleckDecoder(4, 4, 2, upsampling_ratios=[4, 2], channel_multiples=[1, 2])


class AntiAliased(nn.Module):
    """BigVGAN's activation: up by 2, Snake, and down again, with replicated edges."""

    def __init__(self, channels):
        super().__init__()
        self.alpha = nn.Parameter(torch.rand(channels, 1) + 0.5)
        self.register_buffer("taps", torch.kaiser_window(12, False).repeat(channels, 1, 1) / 5)
        self.channels = channels

    def forward(self, x):
        taps, channels = self.taps, self.channels
        x = functional.pad(x, (5, 5), mode="replicate")
        x = 2 * functional.conv_transpose1d(x, taps, stride=2, groups=channels)[..., 15:-15]
        x = x + torch.sin(self.alpha * x) ** 2 / self.alpha
        x = functional.pad(x, (5, 6), mode="replicate")
        return functional.conv1d(x, taps, stride=2, groups=channels)


def bigvgan():
    layers = [nn.Conv1d(6, 8, 7, padding=3), nn.ConvTranspose1d(8, 4, 8, 4, padding=2)]
    layers += [AntiAliased(4), nn.Conv1d(4, 4, 3, padding=3, dilation=3), AntiAliased(4)]
    return nn.Sequential(*layers, nn.Conv1d(4, 1, 7, padding=3), nn.Tanh())


class ParallelWaveGan(nn.Module):
    """Parallel WaveGAN's upsampling of a spectrogram, and two of its gated layers."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv1d(6, 6, 5, bias=False)
        self.smooth = nn.ModuleList(nn.Conv2d(1, 1, (1, 2 * n + 1), padding=(0, n)) for n in (4, 3))
        self.gates = nn.ModuleList(nn.Conv1d(6, 12, 3, padding=n, dilation=n) for n in (1, 2))
        self.last = nn.Conv1d(6, 1, 1)

    def forward(self, x):
        x = self.first(functional.pad(x, (2, 2), mode="replicate")).unsqueeze(1)
        for conv in self.smooth:
            x = conv(functional.interpolate(x, scale_factor=(1, conv.padding[1]), mode="nearest"))
        x = x.squeeze(1)
        for conv in self.gates:
            a, b = conv(x).chunk(2, 1)
            x = x + torch.tanh(a) * torch.sigmoid(b)
        return self.last(x)


IMAGE = 1, 3, 64, 96
ARCHITECTURES = {
    "convnext": Architecture(convnext, IMAGE),
    "mobilenet_v1": Architecture(mobilenet_v1, IMAGE),
    "bit": Architecture(bit, IMAGE, is_local=False),
    "fsrcnn": Architecture(fsrcnn, (1, 1, 64, 96)),
    "u2net_block": Architecture(ResidualU, IMAGE),
    "dac_encoder": Architecture(dac_encoder, (1, 1, 400)),
    "mimi_encoder": Architecture(mimi_encoder, (1, 1, 400)),
    "oobleck_decoder": Architecture(oobleck_decoder, (1, 4, 40)),
    "bigvgan": Architecture(bigvgan, (1, 6, 40)),
    "parallel_wavegan": Architecture(ParallelWaveGan, (1, 6, 40)),
}
