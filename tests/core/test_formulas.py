"""Against a literal version of the formulas, and against what they are meant to achieve."""

import literal
import pytest
import torch
from networks import RandomNetwork, assert_close, random_images, remember, shake
from torch import nn
from torch.distributions import MultivariateNormal

from vdfd_seg.core import (
    Distillation,
    Drift,
    GradientPass,
    PrecisionGCN,
    TaskMemory,
    compress,
    shared_parameters,
)
from vdfd_seg.core.graph import normalised_adjacency


@pytest.mark.parametrize("step_size", [0, 0.05])
@pytest.mark.parametrize("linear", ["averaged", "per_row"])
@pytest.mark.parametrize("seed", range(10))
def test_loss_and_gradients_match_the_literal_formulas(seed, linear, step_size):
    network, rank = RandomNetwork(seed), 1 + seed % 5
    parameters = shared_parameters(network, linear=linear)
    memories, literal_tasks = [], []
    for _ in range(3):
        images, nodes = random_images(), torch.randn(4, 6, dtype=torch.float64)
        memories.append(remember(network, parameters, images, nodes, rank))
        kept = literal.compressed_jacobian(network, network(images).mean(dim=0), rank, linear)
        literal_tasks.append((kept, literal.flat_weights(network).detach(), nodes))
        shake(network, 0.1)
    gcn = PrecisionGCN(6, 5, 6, residual=seed % 2 == 0).double()
    distillation = Distillation(memories, parameters, gcn, weight=3)
    if step_size:
        distillation.use_envelope(step_size)

    actual = sum(distillation())
    expected = literal.loss(network, gcn, literal_tasks, 3, step_size)

    assert_close(actual, expected)
    for module in (network, gcn):
        ours, theirs = (
            torch.autograd.grad(loss, list(module.parameters()), retain_graph=True)
            for loss in (actual, expected)
        )
        assert_close(*(torch.cat([g.flatten() for g in each]) for each in (ours, theirs)), 1e-8)


@pytest.mark.parametrize("step_size", [0, 0.05])
@pytest.mark.parametrize("rank", [1, 3])
def test_a_growing_classifier_matches_the_literal_formulas(rank, step_size):
    network, memories, literal_tasks = RandomNetwork(rank, outputs=6), [], []
    whole = network.head
    for outputs in (2, 5, 3):
        images, nodes = random_images(), torch.randn(outputs, 6, dtype=torch.float64)
        kept = literal.compressed_jacobian(
            network, network(images).mean(dim=0)[:outputs], rank, "averaged"
        )
        literal_tasks.append((kept, literal.flat_weights(network).detach(), nodes))
        network.head = nn.Linear(6, outputs).double()
        network.head.load_state_dict({k: v[:outputs] for k, v in whole.state_dict().items()})
        memories.append(remember(network, shared_parameters(network), images, nodes, rank))
        network.head = whole
        shake(network, 0.1)
    gcn = PrecisionGCN(6, 6, 6, residual=True).double()
    distillation = Distillation(memories, shared_parameters(network), gcn, weight=3)
    distillation.use_envelope(step_size)

    losses = sum(distillation()), literal.loss(network, gcn, literal_tasks, 3, step_size)

    assert_close(*losses)
    for value in (network.stem.weight, whole.weight, gcn.layer1.weight, gcn.layer2.bias):
        assert_close(*(torch.autograd.grad(one, value, retain_graph=True)[0] for one in losses))


@pytest.mark.parametrize("seed", range(4))
def test_taylor_term_predicts_the_change_of_the_outputs(seed):
    """At full rank only the filter average is left, so the step moves each filter as a whole."""
    network, images = RandomNetwork(seed), random_images()
    parameters = shared_parameters(network, linear="per_row")
    drift = Drift([remember(network, parameters, images, torch.eye(4), rank=4)], parameters)
    start = {name: value.clone() for name, value in network.state_dict().items()}
    before = network(images).mean(dim=0)
    direction = {
        name: torch.randn(len(p), 1, 1, 1) if p.ndim == 4 else torch.randn(p.shape)
        for name, p in network.named_parameters()
    }

    errors = []
    for size in (1e-6, 1e-7):
        moved = {name: start[name] + size * step.double() for name, step in direction.items()}
        network.load_state_dict({**start, **moved})
        change = network(images).mean(dim=0) - before
        errors.append((drift()[0] - change).norm() / change.norm())

    assert errors[0] < 1e-3
    assert errors[1] < errors[0] / 5


def test_taylor_term_predicts_any_small_step_when_nothing_is_averaged():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(5, 7), nn.LayerNorm(7), nn.Tanh(), nn.Linear(7, 3)).double()
    parameters, inputs = shared_parameters(network, linear="per_row"), torch.randn(8, 5).double()
    drift = Drift([remember(network, parameters, inputs, torch.eye(3), rank=3)], parameters)
    before = network(inputs).mean(dim=0)
    shake(network, 1e-6)
    assert_close(drift()[0], network(inputs).mean(dim=0) - before, 1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_variational_bound_holds_on_gaussians(seed):
    """With t = s + noise, I(t; s) is known, and the loss gives H(t) + E[log q(t | s)]."""
    torch.manual_seed(seed)
    size = 3
    network = nn.Linear(1, size).double()
    network.weight.requires_grad_(False)  # The outputs are the bias, so the drift is t − s.
    parameters = shared_parameters(network)
    nodes = torch.randn(size, 8).double()
    memory = remember(network, parameters, torch.zeros(1, 1).double(), nodes, rank=size)
    start = network.bias.detach().clone()
    gcn = PrecisionGCN(8, 8, 8, residual=True).double()
    distillation = Distillation([memory], parameters, gcn, weight=1)

    def gap(noise):
        signal = 2 * torch.eye(size).double()
        entropy = MultivariateNormal(0 * start, signal + noise).entropy()
        information = entropy - MultivariateNormal(0 * start, noise).entropy()
        # A quadratic's expectation is exactly its mean over these points.
        losses = []
        for column in torch.linalg.cholesky(noise).T:
            network.bias.data = start + size**0.5 * column
            losses.append(sum(distillation()))
        expected_log_q = -(torch.stack(losses).mean() + size * torch.tensor(2 * torch.pi).log()) / 2
        return (information - (entropy + expected_log_q)).item()

    for _ in range(5):
        root = torch.randn(size, size).double()
        assert gap(root @ root.T + 0.1 * torch.eye(size)) > 0
    # The bound is tight where P is the noise's precision, up to the ε in the determinant.
    assert gap(gcn(distillation.nodes)[0].detach().inverse()) == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("weight", [0.1, 10, 1e4])
def test_envelope_keeps_the_curvature_below_one_over_the_rate(weight):
    network, rate = RandomNetwork(0), 0.1
    parameters = shared_parameters(network)
    memories = [
        remember(network, parameters, random_images(), torch.randn(4, 6), 2) for _ in range(3)
    ]
    distillation = Distillation(
        memories, parameters, PrecisionGCN(6, 6, 6, residual=True), weight=weight
    )

    def curvature():
        weights = list(network.parameters())
        slopes = torch.autograd.grad(distillation()[0], weights, create_graph=True)
        vector = [torch.randn_like(each) for each in weights]
        for _ in range(30):
            product = torch.autograd.grad(slopes, weights, vector, retain_graph=True)
            length = torch.cat([each.flatten() for each in product]).norm()
            vector = [each / length for each in product]
        return length.item()

    unbounded = curvature()
    distillation.use_envelope(rate)
    assert curvature() == pytest.approx(1 / (rate + 1 / unbounded), rel=0.05)
    assert curvature() < 1 / rate


def test_a_node_with_a_negative_degree_has_no_weight():
    nodes = torch.tensor([[1.0, 0], [-1, 0], [-1, 0], [-1, 0]])
    adjacency = normalised_adjacency(nodes)
    assert not adjacency[0].any()
    assert adjacency[1, 1] == pytest.approx(2 / 3)


def test_loss_ignores_autocast():
    network = RandomNetwork(0).float()
    parameters = shared_parameters(network)
    memory = remember(network, parameters, random_images().float(), torch.randn(4, 6), 1)
    gcn = PrecisionGCN(6, 6, 6, residual=True)
    distillation = Distillation([TaskMemory(**vars(memory))], parameters, gcn, weight=1)
    assert distillation()[0] < 1e-20
    shake(network, 0.01)
    with torch.autocast("cpu"):
        mixed = distillation()
    assert mixed == distillation()


def test_memory_of_another_network_is_refused():
    def network(width, outputs):
        return nn.Sequential(nn.Linear(2, width), nn.Linear(width, outputs))

    own = network(5, 3)
    memory = remember(own, shared_parameters(own), torch.ones(1, 2), torch.eye(3), 1)
    for other, place in ((network(6, 3), 0), (network(5, 2), 1), (own[:1], 1)):
        with pytest.raises(ValueError, match=f"does not fit the network at {place}.bias"):
            Drift([memory], shared_parameters(other))


def test_gradients_that_are_not_finite_are_refused():
    network = nn.Linear(2, 1)
    parameters = shared_parameters(network)
    with GradientPass(network, parameters, num_outputs=1) as gradients:
        gradients.add(0, network(torch.full((1, 2), torch.inf)).sum(), count=1)
    with pytest.raises(FloatingPointError, match="weight"):
        compress(gradients.mean(), parameters, nodes=torch.eye(1))
