"""Batch norms over the whole batch, where several processes each hold a part of it."""

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm


def synchronise_norms[Network: nn.Module](network: Network, device_type: str) -> Network:
    if device_type != "cpu":
        return nn.SyncBatchNorm.convert_sync_batchnorm(network)
    for layer in network.modules():
        if isinstance(layer, _BatchNorm):
            layer.__class__ = CpuSyncBatchNorm
    return network


class CpuSyncBatchNorm(_BatchNorm):
    """torch's SyncBatchNorm trains only on GPUs."""

    def _check_input_dim(self, _: Tensor) -> None:
        pass

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return super().forward(inputs)
        values = inputs.movedim(1, -1).float()
        spread, centre = torch.var_mean(values.flatten(end_dim=-2), dim=0, correction=0)
        centre = centre.double()
        moments = torch.stack([torch.ones_like(centre), centre, spread + centre.square()])
        count, total, squares = _SumOverProcesses.apply(moments * values[..., 0].numel())
        mean = total / count
        variance = (squares / count - mean.square()).clamp(min=0)
        self._track(mean, variance * count / (count - 1))
        normal = (values - mean.float()) * (variance + self.eps).rsqrt().float()
        outputs = torch.addcmul(self.bias, normal, self.weight) if self.affine else normal
        return outputs.to(inputs.dtype).movedim(-1, 1)

    @torch.no_grad()
    def _track(self, mean: Tensor, variance: Tensor) -> None:
        if self.track_running_stats:
            batches = self.get_buffer("num_batches_tracked").add_(1)
            share = 1 / int(batches) if self.momentum is None else self.momentum
            self.get_buffer("running_mean").lerp_(mean.float(), share)
            self.get_buffer("running_var").lerp_(variance.float(), share)


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _SumOverProcesses.apply(gradient)
