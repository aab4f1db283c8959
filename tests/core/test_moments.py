"""The Gaussians and their classifiers, against NumPy and SciPy on the features themselves."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import multivariate_normal

from vdfd_seg.core import ClassMoments, discriminant, paired_products, refitted
from vdfd_seg.core.refit import points_of

WIDTH = 4


def classes_of(sizes, seed=0):
    random = np.random.default_rng(seed)
    return [
        2 * random.normal(size=WIDTH) + random.normal(size=(n, WIDTH)) @ random.normal(size=(4, 4))
        for n in sizes
    ]


def moments_of(classes, pooled=False, weights=None):
    moments = ClassMoments.zeros(len(classes), torch.zeros(1, WIDTH), pooled=pooled)
    for label, rows in enumerate(classes):
        own = weights[label] if weights else np.ones(len(rows))
        moments.count_in(label, torch.tensor(rows), torch.tensor(own).float())
    return moments


def assert_close(ours, theirs, tolerance=1e-3):
    np.testing.assert_allclose(np.asarray(ours), theirs, atol=tolerance, rtol=tolerance)


def test_tasks_add_up_to_the_weighted_mean_and_covariance_of_all_their_features():
    classes = classes_of([50, 30, 20])
    weights = [np.random.default_rng(1).uniform(size=len(one)) for one in classes]
    earlier = moments_of([one[:10] for one in classes[:2]], weights=[one[:10] for one in weights])
    starts = (10, 10, 0)
    later = moments_of(
        [one[start:] for one, start in zip(classes, starts, strict=True)],
        weights=[one[start:] for one, start in zip(weights, starts, strict=True)],
    )
    total = later.plus(ClassMoments.unpacked(**earlier.packed()))
    for label, (rows, own) in enumerate(zip(classes, weights, strict=True)):
        assert_close(total.means[label], np.average(rows, axis=0, weights=own))
        assert_close(total.covariances[label], np.cov(rows.T, aweights=own, bias=True))


@pytest.mark.parametrize("pooled", [False, True])
def test_an_affine_drift_that_other_inputs_show_is_followed_exactly(pooled):
    *classes, probes = classes_of([50, 30, 200])
    random = np.random.default_rng(1)
    mixing, shift = np.eye(WIDTH) + 0.3 * random.normal(size=(4, 4)), random.normal(size=WIDTH)
    pairs = paired_products(torch.tensor(probes), torch.tensor(probes @ mixing + shift))
    moved = moments_of(classes, pooled).moved(pairs, ridge=0)
    truth = moments_of([one @ mixing + shift for one in classes], pooled)
    assert_close(moved.means, truth.means, 1e-2)
    assert_close(moved.covariances, truth.covariances, 1e-2)


def test_any_other_drift_is_a_ridge_regression_whose_residuals_widen_the_gaussian():
    rows, before = classes_of([50, 200])
    after = before + np.sin(before)
    centre, shift = before.mean(axis=0), (after - before).mean(axis=0)
    damping = np.sqrt(0.5 * before.var(axis=0).mean() * len(before)) * np.eye(WIDTH)
    slopes = np.linalg.lstsq(
        np.vstack([before - centre, damping]), np.vstack([after - before - shift, 0 * damping])
    )[0]

    def predicted(features):
        return features + (features - centre) @ slopes + shift

    pairs = paired_products(torch.tensor(before), torch.tensor(after))
    moved = moments_of([rows]).moved(pairs, ridge=0.5)
    spreads = [np.cov(one.T, bias=True) for one in (predicted(rows), after - predicted(before))]
    assert_close(moved.means[0], predicted(rows).mean(axis=0))
    assert_close(moved.covariances[0], sum(spreads))


def test_the_discriminant_gives_the_posterior_under_one_covariance():
    classes = classes_of([50, 30, 20])
    shared = np.cov(np.vstack([one - one.mean(axis=0) for one in classes]).T, bias=True)
    shared += 0.1 * shared.diagonal().mean() * np.eye(WIDTH)
    features = np.vstack(classes)
    densities = [multivariate_normal(one.mean(axis=0), shared).logpdf(features) for one in classes]
    rows = discriminant(moments_of(classes, pooled=True), shrinkage=0.1).numpy()
    scores = features @ rows[:, :-1].T + rows[:, -1]
    assert_close(log_softmax(scores, axis=1), log_softmax(np.transpose(densities), axis=1))


def test_the_points_have_each_classs_mean_and_covariance():
    classes = classes_of([50, 3])  # The second's covariance is singular.
    for rows, points in zip(classes, points_of(moments_of(classes)).numpy(), strict=True):
        assert_close(points.mean(axis=0), rows.mean(axis=0))
        assert_close(np.cov(points.T, bias=True), np.cov(rows.T, bias=True))


@pytest.mark.parametrize("balance", [0, 0.5, 1])
def test_the_refit_is_logistic_regression_on_the_features_that_are_gone(balance):
    classes = classes_of([20_000, 5_000, 2_000])
    features, sizes = np.vstack(classes), np.array([len(one) for one in classes])
    labels = np.repeat(np.arange(3), sizes)
    weights = (sizes ** -float(balance))[labels] / (sizes ** (1 - balance)).sum()
    variance = np.cov(features.T, aweights=weights, bias=True).diagonal().mean()
    start = np.random.default_rng(1).normal(size=(3, WIDTH + 1))

    def objective(rows):
        rows = rows.reshape(start.shape)
        logs = log_softmax(features @ rows[:, :-1].T + rows[:, -1], axis=1)
        held = 0.02 * variance / 2 * np.square(rows - start)[:, :-1].sum()
        return held - weights @ logs[np.arange(len(labels)), labels]

    best = minimize(objective, start.flatten(), method="L-BFGS-B").fun
    ours = refitted(torch.tensor(start).float(), moments_of(classes), balance=balance, hold=0.02)
    assert objective(ours.double().numpy()) == pytest.approx(best, rel=0.01)
    assert objective(start) > 2 * best


def test_a_class_that_was_never_seen_is_not_trained_away():
    centres = 4 * np.eye(3, WIDTH)
    classes = [centre + np.random.default_rng(0).normal(size=(200, WIDTH)) for centre in centres]
    start = torch.tensor(0.1 * np.pad(centres, ((0, 0), (0, 1)))).float()
    without = [classes[0], classes[1][:0], classes[2]]
    rows = refitted(start, moments_of(without), balance=0.5, hold=0.02)
    assert [new.equal(old) for new, old in zip(rows, start, strict=True)] == [False, True, False]
    # The seen classes share out among themselves what they had.
    assert_close(rows.sum(dim=0), start.sum(dim=0))
    assert (np.append(centres[1], 1) @ rows.numpy().T).argmax() == 1
    assert discriminant(moments_of(without, pooled=True), 0.1)[1, -1] == -torch.inf


def test_features_that_are_all_zero_give_finite_classifiers():
    classes, nothing = [np.zeros((5, WIDTH))] * 2, torch.zeros(5, WIDTH)
    moments = moments_of(classes).moved(paired_products(nothing, nothing), ridge=0.3)
    assert refitted(torch.ones(2, WIDTH + 1), moments, balance=0.5, hold=0.02).isfinite().all()
    assert discriminant(moments_of(classes, pooled=True), 0.01).isfinite().all()
