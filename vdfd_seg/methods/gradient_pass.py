"""The passes over a finished task that give VDFD its mean gradients, and their privacy noise."""

from collections.abc import Mapping

import numpy as np
import torch
from mmengine.runner import Runner
from torch import Tensor

from ..core import GradientPass, GradientVariance, SharedParameter, draw_pairs, sample_outputs
from ..errors import UserError
from .outputs import PURPOSE, Outputs
from .passes import batches_of, summed, task_draws

NOISE_PAIRS = 64


def mean_gradients(
    runner: Runner,
    outputs: Outputs,
    shared: Mapping[str, SharedParameter],
    samples: int | None,
    noise: float,
) -> dict[str, Tensor]:
    batch_size, views = outputs.batch_size(runner), task_draws(runner, PURPOSE)
    sizes = outputs.survey(runner, batch_size)
    groups = sample_outputs(sizes > 0, samples or outputs.usual_samples)
    jobs = [
        (list(images[start : start + batch_size]), indices)
        for images, indices in groups.items()
        for start in range(0, len(images), batch_size)
    ][runner.rank :: runner.world_size]
    batches = batches_of(runner, PURPOSE, [[views[i] for i in images] for images, _ in jobs])
    with GradientPass(runner.model, shared, outputs.count) as gradients:
        for (images, indices), batch in zip(jobs, batches, strict=True):
            _add_batch(gradients, indices, outputs.totals(*batch, indices), sizes[images])
    gradients.pool(summed)
    if not noise:
        return gradients.mean()
    return _variance(runner, outputs, shared, sizes).add_noise(gradients.mean(), noise)


def _add_batch(
    gradients: GradientPass, indices: list[int], totals: list[Tensor], sizes: Tensor
) -> None:
    """A function of its own, so that a batch's graph is gone before the next is built."""
    for index, total in zip(indices, totals, strict=True):
        gradients.add(index, total.sum(), count=int(sizes[:, index].sum()))


def _variance(
    runner: Runner, outputs: Outputs, shared: Mapping[str, SharedParameter], sizes: Tensor
) -> GradientVariance:
    views, variance = task_draws(runner, PURPOSE), GradientVariance(shared, outputs.count)
    if len(views) < 2:
        raise UserError("The noise follows the variance over a task's images, so it needs two.")
    pairs = draw_pairs((sizes > 0).numpy(), NOISE_PAIRS, np.random.default_rng(runner.seed))
    pairs = pairs[runner.rank :: runner.world_size]
    batches = batches_of(runner, "noise pass", [[views[p.first], views[p.second]] for p in pairs])
    for pair, batch in zip(pairs, batches, strict=True):
        totals = torch.stack(outputs.totals(*batch, range(outputs.count)), dim=1)
        # Scaled so that their mean over the images is the output.
        variance.add(pair, totals * len(views) / sizes.sum(dim=0).to(totals))
    variance.pool(summed)
    return variance
