"""RCIL (Zhang et al., CVPR 2022): two-branch convolutions, and distillation of pooled maps."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from mmseg.models.backbones.resnet import BasicBlock, Bottleneck
from mmseg.models.decode_heads.aspp_head import ASPPModule
from mmseg.registry import MODELS
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import fuse_conv_bn_weights

from ..models import ContinualLoss, ContinualModel, ContinualSegmentor, ForwardRecord
from ..scenarios import Task
from .terms import (
    checked_weight,
    mean_norm,
    squared_gaps,
    start_from_background,
    teachers_mean,
    unbiased_distillation,
    weighted_mean,
)

WINDOWS = (4, 8, 12, 16, 20, 24)


@MODELS.register_module()
class RCILLoss(ContinualLoss):
    taps = ("stage1", "stage2", "stage3", "stage4", "decoder")
    works_on = ContinualSegmentor
    applies_head_weights = True
    needs_teacher = True

    def __init__(
        self,
        *,
        weight: float = 100.0,
        spatial_weight: float = 1e-2,
        spatial_logit_weight: float = 5e-4,
        channel_weight: float = 1e-2,
        channel_decoder_weight: float = 5e-4,
    ) -> None:
        super().__init__()
        self.weight = checked_weight("weight", weight)
        self.spatial_weights = [checked_weight("spatial_weight", spatial_weight)] * 5
        self.spatial_weights += [checked_weight("spatial_logit_weight", spatial_logit_weight)]
        self.channel_weights = [checked_weight("channel_weight", channel_weight)] * 4
        self.channel_weights += [checked_weight("channel_decoder_weight", channel_decoder_weight)]

    def adapt_network(self, model: ContinualModel) -> None:
        for owner, conv, norm, is_pretrained in list(_doubled_layers(model)):
            branches = TwoBranches(getattr(owner, conv, owner), getattr(owner, norm, None))
            if not is_pretrained:
                nn.init.kaiming_normal_(branches.b.conv.weight, mode="fan_out")
            setattr(owner, conv, branches)
            setattr(owner, norm, nn.Identity())

    def fold_network(self, model: ContinualModel) -> None:
        for owner, conv, norm, _ in list(_doubled_layers(model)):
            branches = getattr(owner, conv)
            branches.merge()
            setattr(owner, conv, branches.a.conv)
            setattr(owner, norm, branches.a.norm)

    def begin_task(self, model: ContinualModel, task: Task) -> None:
        if model.teacher:
            self.fold_network(model.teacher.model)
        self.replaces_task_loss = task.adds_classes
        if task.adds_classes:
            start_from_background(model.classifier, task, model.iteration_count, bias=False)
        for layer in model.modules():
            if isinstance(layer, TwoBranches) and task.number > 1:
                layer.merge()

    def forward(self, record: ForwardRecord) -> dict[str, Tensor]:
        task, terms = record.task, {}
        if task.adds_classes:
            terms["loss_ce"] = record.unbiased_cross_entropy()
            kept = teachers_mean(record, unbiased_distillation)
            terms["loss_logits"] = self.weight * kept
        gaps = squared_gaps(record, self.taps)
        spatial, channel = map(spatial_distance, gaps), map(channel_distance, gaps[:-1])
        terms["loss_spatial"] = weighted_mean(list(spatial), self.spatial_weights, task)
        terms["loss_channel"] = weighted_mean(list(channel), self.channel_weights, task)
        return terms


class Branch(nn.Module):
    def __init__(self, conv: nn.Conv2d, norm: _BatchNorm) -> None:
        super().__init__()
        self.conv = conv
        self.norm = norm

    def forward(self, inputs: Tensor) -> Tensor:
        return self.norm(self.conv(inputs))

    def folded(self) -> tuple[Tensor, Tensor]:
        """The kernel and bias of the one convolution that this is in evaluation mode."""
        conv, norm = self.conv, self.norm
        mean, variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
        return fuse_conv_bn_weights(
            conv.weight, conv.bias, mean, variance, norm.eps, norm.weight, norm.bias
        )


class TwoBranches(nn.Module):
    """The mean of two convolutions with their norms. In training, a channel may take only one."""

    def __init__(self, conv: nn.Module, norm: nn.Module | None) -> None:
        super().__init__()
        if not isinstance(conv, nn.Conv2d) or not isinstance(norm, _BatchNorm):
            raise ValueError(
                "RCIL merges plain convolutions with their batch norms, and this network has "
                f"{type(conv).__name__} with {type(norm).__name__}. Use ResNet, ASPPHead and BN."
            )
        self.a = Branch(conv, norm)
        self.b = copy.deepcopy(self.a)
        self._is_merged = False

    def forward(self, inputs: Tensor) -> Tensor:
        a, b = self.a(inputs), self.b(inputs)
        if not self.training:
            return b.lerp(a, 0.5)
        draw = torch.rand(a.shape[1], 1, 1, device=a.device)
        share_of_a = torch.where(draw < 0.66, draw < 0.33, 0.5)
        return b.lerp(a, share_of_a.to(a.dtype))

    @torch.no_grad()
    def merge(self) -> None:
        """Freeze the mean of both branches as A. B goes on from where it is.

        A's norm stays to add the bias, so that every task's checkpoint has the same keys.
        """
        (kernel_a, bias_a), (kernel_b, bias_b) = self.a.folded(), self.b.folded()
        conv, norm = self.a.conv, self.a.norm
        conv.weight.copy_((kernel_a + kernel_b) / 2)
        if conv.bias is not None:
            conv.bias.zero_()
        norm.reset_parameters()
        norm.get_buffer("running_var").sub_(norm.eps)
        norm.bias.copy_((bias_a + bias_b) / 2)
        self.a.requires_grad_(False).eval()
        self._is_merged = True

    def train(self, mode: bool = True) -> "TwoBranches":
        super().train(mode)
        self.a.train(mode and not self._is_merged)
        return self


def _doubled_layers(model: nn.Module) -> Iterator[tuple[nn.Module, str, str, bool]]:
    """A module, the names of a convolution and its norm there, and whether they are pretrained."""
    found = False
    for module in model.modules():
        if isinstance(module, BasicBlock):
            yield module, "conv1", module.norm1_name, True
        if isinstance(module, BasicBlock | Bottleneck):
            found = True
            yield module, "conv2", module.norm2_name, True
        if isinstance(module, ASPPModule):
            for layer in module:
                yield layer, "conv", getattr(layer, "norm_name", None) or "", False
    if not found:
        raise ValueError("RCIL needs a backbone of MMSegmentation's ResNet blocks")


def spatial_distance(gap: Tensor) -> Tensor:
    """Over the windows, the mean norm of the map's moving average."""
    gap = gap.contiguous()
    # |AGBᵀ| is ⟨G, AᵀAGBᵀB⟩ over itself, and that factor is its gradient too. So a window takes two
    # matrix products in all, and one of 24 costs no more than one of 4.
    gradient = torch.zeros_like(gap)
    with torch.no_grad():
        for window in WINDOWS:
            down, across = (_moving_average(gap, dim, window) for dim in (2, 3))
            smooth = down.T @ down @ gap @ (across.T @ across)
            squares = torch.stack(list(map(torch.dot, gap.flatten(1), smooth.flatten(1))))
            gradient.addcmul_(smooth, squares.rsqrt().where(squares > 0, 0).view(-1, 1, 1, 1))
    return (gap * gradient).sum() / (len(WINDOWS) * len(gap))


def _moving_average(maps: Tensor, dim: int, window: int) -> Tensor:
    """The matrix that averages along `dim`, with half a window of zeros at both ends."""
    ones = maps.new_ones(maps.shape[dim] + 1, maps.shape[dim])
    return ones.triu(-window // 2).tril(window // 2 - 1) / window


def channel_distance(gap: Tensor) -> Tensor:
    """The norm of each channel's mean with its two neighbours."""
    return mean_norm(_NeighbourSum.apply(gap)) / 3


class _NeighbourSum(torch.autograd.Function):
    """It is its own adjoint, which spares the gradient a map of zeros for each slice."""

    @staticmethod
    def forward(_: Any, maps: Tensor) -> Tensor:
        total = maps.clone()
        total[:, 1:] += maps[:, :-1]
        total[:, :-1] += maps[:, 1:]
        return total

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _NeighbourSum.apply(gradient)
