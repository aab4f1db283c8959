import torch
from torch import nn

from vdfd_seg.core import GradientPass, compress


class Scaled(nn.Conv2d):
    """A convolution whose forward pass is not the plain one."""

    def forward(self, inputs):
        return super().forward(inputs * 2)


class RandomNetwork(nn.Module):
    """Every kind of layer that VDFD treats in its own way, in seeded random shapes."""

    def __init__(self, seed, outputs=4):
        super().__init__()
        torch.manual_seed(seed)

        def pick(*choices):
            return choices[torch.randint(len(choices), ())]

        width = pick(4, 8)
        self.stem = nn.Conv2d(3, width, pick(1, 3, (3, 2)), stride=pick(1, 2), bias=pick(0, 1))
        self.norm = pick(nn.BatchNorm2d(width), nn.GroupNorm(2, width))
        self.twice = nn.Conv2d(
            width,
            width,
            3,
            padding=2,
            dilation=2,
            groups=pick(1, 2, width),
            padding_mode=pick("zeros", "reflect", "circular"),
        )
        self.scaled = Scaled(width, 3, 2)
        self.layer_scale = nn.Parameter(torch.randn(3, 1, 1))
        self.tokens = nn.Linear(3, 6)
        self.token_norm = nn.LayerNorm(6)
        self.head = nn.Linear(6, outputs)
        for name, buffer in self.named_buffers():
            if "running" in name:
                buffer.uniform_(0.5, 1.5)
        self.double().eval()

    def forward(self, images):
        maps = self.norm(self.stem(images)).tanh()
        maps = self.twice(self.twice(maps).relu_()) + maps
        maps = self.scaled(maps) * self.layer_scale
        tokens = self.tokens(maps.flatten(2).mT).tanh_()
        return self.head(self.token_norm(tokens).mean(dim=1))


def random_images(count=5):
    return torch.randn(count, 3, 9, 10, dtype=torch.float64)


def mean_gradients(network, parameters, images, forward=None):
    forward = forward or network
    with GradientPass(network, parameters, num_outputs=forward(images).shape[1]) as gradients:
        for batch in images.split(3):
            for index, outputs in enumerate(forward(batch).T):
                gradients.add(index, outputs.sum(), count=len(batch))
    return gradients.mean()


def remember(network, parameters, images, nodes, rank):
    return compress(mean_gradients(network, parameters, images), parameters, nodes=nodes, rank=rank)


@torch.no_grad()
def shake(network, size):
    for parameter in network.parameters():
        parameter.add_(torch.randn_like(parameter), alpha=size)


def assert_close(actual, expected, tolerance=1e-9):
    """Relative to the largest expected magnitude."""
    expected = torch.as_tensor(expected)
    limit = tolerance * expected.abs().max().item()
    torch.testing.assert_close(actual, expected, rtol=0, atol=limit)
