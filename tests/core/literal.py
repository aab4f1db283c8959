"""VDFD's formulas as written, slowly and in float64. It shares no code with vdfd_seg.core."""

import numpy as np
import torch
from torch import nn


def jacobians(network, outputs):
    """Per parameter, the full gradient of each output: (*shape, outputs)."""
    names, parameters = zip(*network.named_parameters(), strict=True)
    columns = [torch.autograd.grad(output, parameters, retain_graph=True) for output in outputs]
    return {name: torch.stack([c[i] for c in columns], dim=-1) for i, name in enumerate(names)}


def truncate(matrix, rank):
    left, values, right = np.linalg.svd(matrix.numpy(), full_matrices=False)
    return torch.from_numpy(left[:, :rank] @ np.diag(values[:rank]) @ right[:rank])


def compressed_jacobian(network, outputs, rank, linear):
    """Ĝ expanded to every weight of the network: (weights, outputs)."""
    expanded = []
    for name, gradient in jacobians(network, outputs).items():
        layer = network.get_submodule(name.rpartition(".")[0])
        count = gradient.shape[-1]
        is_matrix = name.endswith("weight") and isinstance(layer, nn.Conv2d | nn.Linear)
        if is_matrix and isinstance(layer, nn.Linear) and linear == "per_row":
            kept = torch.stack([truncate(row, rank) for row in gradient])
        elif is_matrix:
            filters = gradient.reshape(len(gradient), -1, count)
            kept = truncate(filters.mean(dim=1), rank)[:, None].expand_as(filters)
        else:
            kept = truncate(gradient.reshape(-1, count), rank)
        expanded.append(kept.reshape(-1, count))
    return torch.cat(expanded)


def flat_weights(network):
    return torch.cat([parameter.flatten() for parameter in network.parameters()])


def precision(gcn, nodes):
    nodes = nodes / nodes.norm(dim=1, keepdim=True)
    adjacency = nodes @ nodes.T + torch.eye(len(nodes))
    scale = torch.diag(torch.stack([d**-0.5 if d > 0 else 0 * d for d in adjacency.sum(dim=1)]))
    mixing = scale @ adjacency @ scale
    hidden = torch.relu(mixing @ nodes @ gcn.layer1.weight.T + gcn.layer1.bias)
    embedding = mixing @ hidden @ gcn.layer2.weight.T + gcn.layer2.bias
    if gcn.residual:
        embedding = embedding + nodes
    embedding = embedding / embedding.norm(dim=1, keepdim=True)
    return embedding @ embedding.T


def loss(network, gcn, tasks, weight, step_size):
    """`tasks` holds each old task's Ĝ, its final weights and its nodes."""
    drift = torch.cat([kept.T @ (flat_weights(network) - old) for kept, old, _ in tasks])
    blocks = [precision(gcn, nodes) for _, _, nodes in tasks]
    stacked = torch.cat([kept for kept, _, _ in tasks], dim=1)
    full = torch.block_diag(*blocks)
    damping = torch.eye(len(drift)) + 2 * weight * step_size * stacked.T @ stacked @ full
    log_det = sum(
        torch.linalg.eigvalsh(block + 1e-3 * torch.eye(len(block), dtype=block.dtype)).log().sum()
        for block in blocks
    )
    return weight * (drift @ full @ torch.linalg.inv(damping) @ drift - log_det)
