import literal
import pytest
import torch
import torch.nn.functional as F
from networks import assert_close, mean_gradients
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from vdfd_seg.core import GradientPass, PixelSums, sample_outputs, shared_parameters


def small_segmenter():
    torch.manual_seed(0)
    body = nn.Sequential(nn.Conv2d(3, 6, 3, stride=3), nn.BatchNorm2d(6), nn.ReLU())
    return nn.Sequential(body, nn.Conv2d(6, 4, 1)).double().eval()


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("by_class", [True, False])
def test_pixel_outputs_are_means_over_all_of_a_tasks_pixels(by_class, align_corners):
    network = small_segmenter()
    images = torch.randn(5, 3, 11, 14).double()
    labels = torch.zeros(5, 11, 14, dtype=torch.long)
    labels[0, :3] = 1  # only in the first batch
    labels[4, 5, 7] = 2  # one pixel, in the last batch; class 3 is absent
    labels[2:4] = 255  # a whole batch without labels

    nodes, sizes = 0, []
    with GradientPass(network, shared_parameters(network), num_outputs=4) as gradients:
        for batch, batch_labels in zip(images.split(2), labels.split(2), strict=True):
            features = network[0](batch)
            sums = PixelSums(network[1](features), batch_labels, align_corners=align_corners)
            counts, feature_sums = sums.survey(features.detach())
            nodes, sizes = nodes + feature_sums, [*sizes, *counts.tolist()]
            for index in range(4):
                if by_class and index != 3:
                    gradients.add(index, sums.class_total(index).sum(), int(counts[:, index].sum()))
                else:
                    gradients.add(index, sums.mean(index).sum(), len(batch))
    assert sizes == [[int((mask == index).sum()) for index in range(4)] for mask in labels]

    full_size = F.interpolate(
        network[0](images), (11, 14), mode="bilinear", align_corners=align_corners
    ).movedim(1, -1)
    rows, expected_outputs = network[1].weight.flatten(1), []
    for index in range(4):
        is_pooled = by_class and index != 3
        feature = full_size[labels == index].mean(0) if is_pooled else full_size.mean((0, 1, 2))
        expected_outputs.append(rows[index] @ feature + network[1].bias[index])
        if is_pooled:
            assert_close(nodes[index] / (labels == index).sum(), feature)
    for name, full in literal.jacobians(network, expected_outputs).items():
        assert_close(gradients.mean()[name][0], full.reshape(len(full), -1, 4).mean(dim=1))


def test_each_output_gets_its_first_images_and_equal_samples_share_a_pass():
    holds = torch.tensor([[1, 0, 1, 1], [1, 0, 1, 0], [1, 1, 0, 0], [1, 0, 1, 1]]).bool()
    assert sample_outputs(holds, 2) == {(0, 1): [0, 2], (2,): [1], (0, 3): [3]}


def test_no_convolution_weight_gradient_is_taken():
    weight_gradients = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.aten.convolution_backward.default:
                weight_gradients.append(args[-1][1])
            return function(*args, **(kwargs or {}))

    network = small_segmenter()
    with Watch():
        images = torch.randn(2, 3, 9, 9).double()
        mean_gradients(
            network, shared_parameters(network), images, lambda x: network(x).sum((2, 3))
        )
    assert weight_gradients
    assert not any(weight_gradients)


def test_the_network_is_left_as_it_was():
    network = small_segmenter().train()
    before = {name: value.clone() for name, value in network.state_dict().items()}
    with torch.no_grad(), GradientPass(network, shared_parameters(network), 1) as gradients:
        gradients.add(0, network(torch.randn(2, 3, 9, 9).double()).sum(), count=2)
    assert network.training
    assert all(value.equal(before[name]) for name, value in network.state_dict().items())
    assert all(parameter.grad is None for parameter in network.parameters())
    assert not any(module._forward_hooks for module in network.modules())


def test_bfloat16_gives_nearly_the_same_gradients():
    network = small_segmenter().float().to(memory_format=torch.channels_last)
    images, parameters = torch.randn(6, 3, 48, 48) + 1, shared_parameters(network)

    def forward(batch, mixed):
        with torch.autocast("cpu", enabled=mixed):
            return network(batch).float().mean((2, 3))

    exact = mean_gradients(network, parameters, images, lambda x: forward(x, False))
    mixed = mean_gradients(network, parameters, images, lambda x: forward(x, True))
    for name in exact:
        assert_close(mixed[name], exact[name], 0.02)


def test_attention_weights_are_averaged_like_linear_ones():
    torch.manual_seed(0)
    network = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).double().eval()
    tokens = torch.randn(3, 5, 4).double()
    parameters = shared_parameters(network)
    gradients = mean_gradients(network, parameters, tokens, lambda x: network(x).mean(dim=1))
    for name, full in literal.jacobians(network, network(tokens).mean((0, 1))).items():
        expected = full.reshape(len(full), -1, 4).mean(dim=1)
        torch.testing.assert_close(gradients[name][0], expected)


def test_frozen_parameters_are_not_held():
    network = small_segmenter()
    network[0][0].requires_grad_(False)
    assert list(shared_parameters(network[0])) == ["1.weight", "1.bias"]
