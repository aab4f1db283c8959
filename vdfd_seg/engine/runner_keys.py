"""Applies or rejects the top-level keys that mmengine's Runner reads, and the engine does not."""

from collections.abc import Mapping
from typing import Any

from ..errors import blame_config, require_flag
from .settings import refuse_unknown

# The engine saves, logs, shuffles and steps the schedulers itself.
REPLACED_HOOKS = {
    "checkpoint": "CheckpointHook",
    "logger": "LoggerHook",
    "param_scheduler": "ParamSchedulerHook",
    "runtime_info": "RuntimeInfoHook",
    "sampler_seed": "DistSamplerSeedHook",
    "timer": "IterTimerHook",
    "visualization": "SegVisualizationHook",
}
EVALUATION_LOOPS = {"test_cfg": "TestLoop", "val_cfg": "ValLoop"}
DDP_WRAPPERS = ("DistributedDataParallel", "MMDistributedDataParallel")


def apply_runner_keys(raw_config: Mapping[str, Any]) -> dict[str, Any]:
    """Return `raw_config` with the Runner's settings under the engine's keys."""
    config = dict(raw_config)
    with blame_config("model"):
        model = {**(config.get("model") or {})}
    if model and config.get("data_preprocessor"):
        config["model"] = {"data_preprocessor": config["data_preprocessor"], **model}
    for key, loop_type in EVALUATION_LOOPS.items():
        with blame_config(key):
            _validate_loop(config.get(key) or {}, loop_type, model.get("test_cfg") or {})
    with blame_config("auto_scale_lr"):
        if (config.get("auto_scale_lr") or {}).get("enable"):
            raise ValueError("enable=True is not supported. Set the scaled rates in schedule.")
    with blame_config("model_wrapper_cfg"):
        wrapper = config.get("model_wrapper_cfg") or {}
        if wrapper.get("type", DDP_WRAPPERS[0]) not in DDP_WRAPPERS:
            raise ValueError(f"{wrapper['type']} is not supported. The engine uses DDP.")
    with blame_config("runner_type"):
        if (runner_type := config.get("runner_type", "Runner")) != "Runner":
            raise ValueError(f"{runner_type} is not supported. The engine has its own Runner.")
    with blame_config("default_hooks"):
        if added_hooks := _list_added_hooks(config.get("default_hooks") or {}):
            config["custom_hooks"] = [*(config.get("custom_hooks") or ()), *added_hooks]
    with blame_config("randomness"):
        seed = (config.get("randomness") or {}).get("seed")
        if seed is not None and config.get("seed", seed) != seed:
            raise ValueError(f"it has seed={seed}, but the top-level seed is {config['seed']}")
    return config


def apply_randomness(config: Any) -> None:
    """Replace `config.randomness` by `seed` and `env_cfg.deterministic`.

    diff_rank_seed needs no key: ranks always differ in their augmentation and dropout seeds.
    """
    with blame_config("randomness"):
        randomness = config.pop("randomness", None) or {}
        refuse_unknown(randomness, ("deterministic", "diff_rank_seed", "seed"), "it")
        if randomness.get("seed") is not None:
            config["seed"] = randomness["seed"]
        if "deterministic" in randomness:
            require_flag("deterministic", randomness["deterministic"])
            config["env_cfg"] = dict(config["env_cfg"] or {}, deterministic=True)
            if not randomness["deterministic"]:
                del config["env_cfg"]["deterministic"]


def _validate_loop(loop: Mapping[str, Any], loop_type: str, test_cfg: Mapping[str, Any]) -> None:
    """The dict may also be a variable whose items are in `test_cfg`, which is model.test_cfg."""
    supported = {**test_cfg, "type": loop_type, "fp16": False}
    if unsupported := [f"{k}={v!r}" for k, v in loop.items() if supported.get(k) != v]:
        raise ValueError(
            f"{', '.join(unsupported)} would have no effect. Set the inference mode in "
            "model.test_cfg, and the precision in amp."
        )


def _list_added_hooks(default_hooks: Mapping[str, Any]) -> list[Any]:
    if default_hooks.get("param_scheduler", {}) is None:
        raise ValueError("param_scheduler=None is not supported. Set param_scheduler=[] instead.")
    return [
        hook
        for name, hook in default_hooks.items()
        if hook and hook.get("type", REPLACED_HOOKS.get(name)) not in REPLACED_HOOKS.values()
    ]
