"""The GCN that turns a task's class graph into the precision of its Gaussian."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class PrecisionGCN(nn.Module):
    """Maps unit nodes (tasks, classes, features) to P = ZZᵀ, one matrix per task."""

    def __init__(self, features: int, hidden: int, output: int, *, residual: bool) -> None:
        super().__init__()
        self.layer1 = nn.Linear(features, hidden)
        self.layer2 = nn.Linear(hidden, output)
        self.residual = residual

    def forward(self, nodes: Tensor) -> Tensor:
        adjacency = normalised_adjacency(nodes)
        embedding = self.layer2(adjacency @ self.layer1(adjacency @ nodes).relu())
        if self.residual:
            embedding = embedding + nodes
        embedding = F.normalize(embedding.double(), dim=-1)
        return embedding @ embedding.mT


def normalised_adjacency(nodes: Tensor) -> Tensor:
    adjacency = nodes @ nodes.mT + torch.eye(nodes.shape[-2], device=nodes.device)
    degrees = adjacency.sum(dim=-1, keepdim=True)
    # Cosines can sum to less than zero, which has no square root.
    weights = torch.where(degrees > 0, degrees.rsqrt(), 0)
    return weights * adjacency * weights.mT
