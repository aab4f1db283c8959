"""Builds the hooks of `custom_hooks`, and rejects those that would have no effect."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmengine import hooks as mmengine_hooks
from mmengine.hooks import EMAHook, Hook
from mmengine.utils import is_method_overridden
from mmseg.registry import HOOKS

from ..models import ContinualLoss, MethodHook

# Evaluation runs after a task, in a Runner that has none of the config's hooks.
EVALUATION_EVENTS = [event for event in Hook.stages if "_val" in event or "_test" in event]
# The engine loads EMAHook's weights itself. The others' evaluation methods change no result.
EVALUATION_INDEPENDENT_HOOKS = (
    EMAHook,
    mmengine_hooks.CheckpointHook,
    mmengine_hooks.IterTimerHook,
    mmengine_hooks.LoggerHook,
    mmengine_hooks.RuntimeInfoHook,
    mmengine_hooks.SyncBuffersHook,
)


def build_custom_hooks(
    configs: Sequence[Mapping[str, Any]], losses: Mapping[str, ContinualLoss]
) -> list[Hook]:
    """Build the hooks, and assign each MethodHook the `losses` that need it."""
    hooks = [_build_hook(**config) for config in configs]
    for name, loss in losses.items():
        if (needed := loss.needs_hook) and sum(isinstance(h, needed) for h in hooks) != 1:
            raise ValueError(f"the loss {name} needs one {needed.__name__} in this list")
    for hook in hooks:
        _reject_evaluation_events(hook)
        if isinstance(hook, MethodHook):
            hook.losses = [
                loss for loss in losses.values() if isinstance(hook, loss.needs_hook or ())
            ]
            if not hook.losses:
                raise ValueError(f"no continual loss needs its {type(hook).__name__}")
    _validate_noise_coverage(hooks, losses)
    return hooks


def select_stage_hooks(
    hooks: Sequence[Hook], *, is_last_stage: bool, iteration_count: int, epoch_count: int
) -> list[Hook]:
    """Omit the MethodHooks before the last stage, and an EMAHook that begins after the stage."""

    def is_active(hook: Hook) -> bool:
        if isinstance(hook, EMAHook):
            return max(hook.begin_iter, 1) <= iteration_count and hook.begin_epoch <= epoch_count
        return is_last_stage or not isinstance(hook, MethodHook)

    return list(filter(is_active, hooks))


def _build_hook(priority: str | int | None = None, **settings: Any) -> Hook:
    hook = HOOKS.build(settings)
    if priority is not None:
        hook.priority = priority
    return hook


def _reject_evaluation_events(hook: Hook) -> None:
    base = next((cls for cls in EVALUATION_INDEPENDENT_HOOKS if isinstance(hook, cls)), Hook)
    if getattr(hook, "save_best", None):
        base = Hook
    if events := [event for event in EVALUATION_EVENTS if is_method_overridden(event, base, hook)]:
        raise ValueError(
            f"{type(hook).__name__} needs {' and '.join(events)}, which would never be called: "
            "a task is evaluated once, after its training and without custom hooks. Remove it."
        )


def _validate_noise_coverage(hooks: Sequence[Hook], losses: Mapping[str, ContinualLoss]) -> None:
    """A MethodHook's `noise` covers the memory of that hook's losses only."""
    noisy_hooks = [h for h in hooks if isinstance(h, MethodHook) and getattr(h, "noise", None)]
    covered_losses = [loss for hook in noisy_hooks for loss in hook.losses]
    uncovered_losses = [
        f"{name} ({type(loss).__name__})"
        for name, loss in losses.items()
        if loss not in covered_losses and is_method_overridden("memory", ContinualLoss, loss)
    ]
    if noisy_hooks and uncovered_losses:
        raise ValueError(
            f"the privacy noise of {type(noisy_hooks[0]).__name__} does not cover the memory of "
            f"{' and '.join(uncovered_losses)}, which would be stored without noise. Use a method "
            f"without that loss, such as vdfd, or set custom_hooks.{hooks.index(noisy_hooks[0])}"
            ".noise=0."
        )
