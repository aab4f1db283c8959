"""The privacy noise, against per-image gradients of every weight."""

import literal
import numpy as np
import pytest
import torch
from networks import RandomNetwork, mean_gradients, random_images
from torch import nn

from vdfd_seg.core import (
    GradientVariance,
    Pair,
    PixelSums,
    draw_pairs,
    shared_parameters,
)


@pytest.mark.parametrize("linear", ["averaged", "per_row"])
def test_the_noise_has_the_variance_of_noising_every_weight(linear):
    network, images, level = RandomNetwork(0, outputs=2), random_images(6), 0.2
    parameters = shared_parameters(network, linear=linear)
    variance = GradientVariance(parameters, num_outputs=2)
    for pair in torch.combinations(torch.arange(6)):  # All pairs give the sample variance exactly.
        variance.add(Pair(*pair.tolist(), [0, 1], weight=1 / 15), network(images[pair]))
    mean = mean_gradients(network, parameters, images)
    draws = [variance.add_noise(mean, level) for _ in range(3000)]

    each = [literal.jacobians(network, network(image[None])[0]) for image in images]
    for name, shared in parameters.items():
        of_weights = level * torch.stack([gradients[name] for gradients in each]).var(dim=0)
        expected = of_weights.view(*shared.shape, shared.fan_in, 2).sum(dim=2) / shared.fan_in**2
        noise = torch.stack([draw[name] for draw in draws]) - mean[name]
        # The noise has no seed. Both limits are over seven standard errors.
        torch.testing.assert_close(noise.var(dim=0), expected, rtol=0.2, atol=1e-20)
        assert (noise.mean(dim=0).abs() <= 0.14 * expected.sqrt() + 1e-12).all()


def test_the_pairs_estimate_the_variance_of_a_rare_class_too():
    generator = np.random.default_rng(0)
    holds = np.arange(1000)[:, None] < [1000, 400, 3, 1]
    values = holds * generator.normal(2, 1, holds.shape)
    for count, tolerance in ((64, 0.6), (20_000, 0.03)):
        estimate = np.zeros(4)
        for first, second, outputs, weight in draw_pairs(holds, count, generator):
            estimate[outputs] += weight * (values[first] - values[second])[outputs] ** 2 / 2
        assert estimate == pytest.approx(values.var(axis=0, ddof=1), rel=tolerance)


def test_seeding_does_not_reproduce_the_noise():
    network = nn.Linear(3, 2)
    variance = GradientVariance(shared_parameters(network), num_outputs=2)
    variance.add(Pair(0, 1, [0, 1], weight=1), network(torch.randn(2, 3)))
    draws = []
    for _ in range(2):
        torch.manual_seed(0)
        draws.append(variance.add_noise({"weight": torch.zeros(1, 2, 2)}, 1)["weight"])
    assert not draws[0].equal(draws[1])


def test_the_images_totals_add_up_to_a_segmentors_outputs():
    torch.manual_seed(0)
    network, images = nn.Conv2d(3, 3, 3, stride=2).double(), random_images(4)
    labels = torch.randint(2, (4, 9, 10))  # Class 2 is absent,
    labels[0] = 0  # and class 1 from one image.
    logits = network(images)
    sums = PixelSums(logits, labels)

    full = nn.functional.interpolate(logits, (9, 10), mode="bilinear")
    for index in (0, 1):
        expected = (full[:, index] * (labels == index)).sum(dim=(1, 2))
        torch.testing.assert_close(sums.class_total(index), expected)
    torch.testing.assert_close(sums.mean(2), full[:, 2].mean(dim=(1, 2)))
