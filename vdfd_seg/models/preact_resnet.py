"""The pre-activation ResNets of VDFD's classification experiments."""

from itertools import pairwise

from mmseg.registry import MODELS
from torch import Tensor, nn

BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


@MODELS.register_module()
class PreActResNet(nn.Sequential):
    """The stem is one convolution: 3×3, or with `large_stem` 7×7 at stride 2. No max-pool."""

    def __init__(self, depth: int, base_channels: int = 64, large_stem: bool = False) -> None:
        if depth not in BLOCKS:
            raise ValueError(f"depth must be 18 or 50, not {depth!r}")
        super().__init__()
        channels = base_channels
        self.stem = _conv(3, channels, *((7, 2) if large_stem else (3, 1)))
        for stage, count in enumerate(BLOCKS[depth]):
            blocks = []
            for index in range(count):
                stride = 2 if stage and not index else 1
                blocks.append(_Block(channels, base_channels << stage, stride, depth == 50))
                channels = blocks[-1].out_channels
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.norm = nn.BatchNorm2d(channels)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (super().forward(images),)


class _Block(nn.Module):
    def __init__(self, in_channels: int, width: int, stride: int, is_bottleneck: bool) -> None:
        super().__init__()
        self.is_bottleneck = is_bottleneck
        self.out_channels = 4 * width if is_bottleneck else width
        shapes = [(1, 1), (3, stride), (1, 1)] if is_bottleneck else [(3, stride), (3, 1)]
        widths = [in_channels, *[width] * (len(shapes) - 1), self.out_channels]
        self.norms = nn.ModuleList(map(nn.BatchNorm2d, widths[:-1]))
        self.convs = nn.ModuleList(
            _conv(*sides, *shape) for sides, shape in zip(pairwise(widths), shapes, strict=True)
        )
        is_identity = stride == 1 and in_channels == self.out_channels
        self.shortcut = None if is_identity else _conv(in_channels, self.out_channels, 1, stride)

    def forward(self, inputs: Tensor) -> Tensor:
        normed = self.norms[0](inputs)
        activated = normed.relu()
        maps = self.convs[0](activated)
        for index in range(1, len(self.convs)):
            maps = self.convs[index](self.norms[index](maps).relu_())
        if self.shortcut is not None:
            return maps + self.shortcut(activated)
        # In the authors' ResNet-18, the identity carries the first norm's output.
        return maps + (inputs if self.is_bottleneck else normed)


def _conv(in_channels: int, out_channels: int, size: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, size, stride, padding=size // 2, bias=False)
