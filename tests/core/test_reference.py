"""Against the outputs of the authors' own functions."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
from networks import assert_close, mean_gradients
from torch import nn

from vdfd_seg.core import Distillation, PrecisionGCN, compress, shared_parameters


def reference_network():
    layers = OrderedDict(
        conv1=nn.Conv2d(3, 6, 3, padding=1, bias=False),
        bn1=nn.BatchNorm2d(6),
        relu1=nn.ReLU(),
        conv2=nn.Conv2d(6, 8, 3, stride=2, padding=1),
        bn2=nn.BatchNorm2d(8),
        relu2=nn.ReLU(),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(8, 16),
        tanh=nn.Tanh(),
    )
    return nn.Sequential(layers).double().eval()


def load(module, values, prefix):
    names = [name for name in module.state_dict() if "num_batches" not in name]
    module.load_state_dict({name: values[f"{prefix}.{name}"] for name in names}, strict=False)


@pytest.mark.parametrize(
    ("file", "widths", "residual"),
    [("vdfd_plain", (16, 8, 6), False), ("vdfd_residual", (16, 16, 16), True)],
)
def test_matches_the_authors(shared, file, widths, residual):
    stored = np.load(shared / "reference" / f"{file}.npz")
    values = {key: torch.from_numpy(stored[key]) for key in stored}
    network = reference_network()
    parameters = shared_parameters(network, linear="per_row")

    memories = []
    for task in (1, 2):
        load(network, values, f"task{task}.state")
        head = values[f"task{task}.state.last.{task}.weight"]
        images = values[f"task{task}.images"]
        gradients = mean_gradients(network, parameters, images, lambda x, h=head: network(x) @ h.T)
        for name, gradient in gradients.items():
            assert_close(gradient.squeeze(0), values[f"task{task}.gradient.{name}"])
        nodes = values[f"now.state.last.{task}.weight"]
        memories.append(compress(gradients, parameters, nodes=nodes))

    load(network, values, "now.state")
    gcn = PrecisionGCN(*widths, residual=residual).double()
    load(gcn, values, "gcn")
    distillation = Distillation(memories, parameters, gcn, weight=1)
    loss = sum(distillation())
    loss.backward()

    assert_close(gcn(distillation.nodes), values["precision"])
    assert_close(loss, values["loss"])
    for prefix, module in (("now", network), ("gcn", gcn)):
        for name, parameter in module.named_parameters():
            assert_close(parameter.grad, values[f"{prefix}.grad.{name}"])
