"""VDFD in a plain PyTorch loop: three regression tasks in turn, each from its own data alone."""

import torch
from torch import nn

from vdfd_seg.core import Distillation, GradientPass, PrecisionGCN, compress, shared_parameters

FEATURES, OUTPUTS = 32, 4


def learn(tasks: list[tuple[torch.Tensor, torch.Tensor]], weight: float) -> nn.Module:
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(8, FEATURES), nn.ReLU(), nn.Linear(FEATURES, OUTPUTS))
    shared, memories = shared_parameters(network, linear="per_row"), []

    for inputs, targets in tasks:
        gcn = PrecisionGCN(FEATURES, FEATURES, FEATURES, residual=True)
        distil = Distillation(memories, shared, gcn, weight=weight) if memories else tuple
        optimizer = torch.optim.Adam([*network.parameters(), *gcn.parameters()], lr=0.01)
        for _ in range(300):
            loss = nn.functional.mse_loss(network(inputs), targets) + sum(distil())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        with GradientPass(network, shared, OUTPUTS) as gradients:
            for index, outputs in enumerate(network(inputs).T):
                gradients.add(index, outputs.sum(), count=len(inputs))
        memories.append(compress(gradients.mean(), shared, nodes=network[-1].weight, rank=OUTPUTS))
    return network


if __name__ == "__main__":
    torch.manual_seed(0)
    tasks = [
        (torch.randn(8) + 0.1 * torch.randn(64, 8), torch.randn(OUTPUTS).expand(64, -1))
        for _ in range(3)
    ]
    for name, weight in (("fine-tuning", 0), ("VDFD", 10)):
        network = learn(tasks, weight)
        errors = [nn.functional.mse_loss(network(inputs), targets) for inputs, targets in tasks]
        print(f"{name}: squared errors", *(f"{error:.3f}" for error in errors))
