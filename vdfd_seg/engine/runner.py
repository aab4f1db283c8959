"""An mmengine Runner for one task or one evaluation, of which a process makes many."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.logging import MessageHub, MMLogger
from mmengine.runner import Runner
from mmengine.visualization import Visualizer
from torch import nn

from ..errors import UserError
from .log import without_chatter


class TaskRunner(Runner):
    """Shares the command's log, and leaves setting up the model and describing it to the engine."""

    def build_logger(self, *_: Any, **__: Any) -> MMLogger:
        return MMLogger.get_current_instance()

    def wrap_model(self, _: Any, model: nn.Module) -> nn.Module:
        return model

    def _init_model_weights(self) -> None:
        pass

    def _log_env(self, env_cfg: dict[str, Any]) -> None:
        pass

    def dump_config(self) -> None:
        pass


@contextmanager
def task_runner(
    *, hooks: Sequence[Hook], seed: int, env_cfg: Mapping[str, Any], **settings: Any
) -> Iterator[Runner]:
    """mmengine keeps its named instances for good, so they are released here."""
    # The engine saves checkpoints and reports progress itself, across tasks.
    default_hooks = dict.fromkeys(["checkpoint", "logger", "runtime_info", "sampler_seed", "timer"])
    with without_chatter():
        runner = TaskRunner(
            experiment_name=uuid.uuid4().hex,
            default_scope=None,
            default_hooks=default_hooks,
            custom_hooks=list(hooks),
            randomness=dict(seed=seed),
            env_cfg={**env_cfg, "cudnn_benchmark": False},  # mmengine would never reset it.
            **settings,
        )
    try:
        with _select_algorithms(env_cfg):
            yield runner
    finally:
        with suppress(OSError):
            Path(runner.log_dir).rmdir()  # It is empty, unless a user's hook has written to it.
        for manager in (MessageHub, Visualizer):
            manager._instance_dict.pop(runner.experiment_name, None)
        runner.__dict__.clear()  # Its loop points back at it, and holds the loader's workers.


@contextmanager
def _select_algorithms(env_cfg: Mapping[str, Any]) -> Iterator[None]:
    """Apply `cudnn_benchmark` and `deterministic`, and restore torch's global flags afterwards."""
    cudnn, is_deterministic = torch.backends.cudnn, env_cfg.get("deterministic", False)
    previous_benchmark, previous_mode = cudnn.benchmark, torch.get_deterministic_debug_mode()
    cudnn.benchmark = env_cfg.get("cudnn_benchmark", False) and not is_deterministic
    if is_deterministic:
        torch.set_deterministic_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        operator, is_match, _ = str(error).partition(" does not have a deterministic")
        if not (is_deterministic and is_match):
            raise
        raise UserError(
            f"The config sets deterministic=True, but torch's {operator} has no deterministic "
            "implementation on this device. Set randomness.deterministic=False, or use a network "
            "and a loss without that operator."
        ) from error
    finally:
        cudnn.benchmark = previous_benchmark
        if is_deterministic:
            torch.set_deterministic_debug_mode(previous_mode)
