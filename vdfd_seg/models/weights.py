"""Loading of weights, all of them or none, without running code from the file."""

import errno
import os
import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import safetensors.torch
import torch
from torch import Tensor, nn

from ..errors import CONFIG_ERRORS, UserError, bullet_list, find_memory_error, summarize_error
from ..files import is_directory, is_file, path_exists

LEAST_LOADED = 0.95  # A backbone may have norms that its ImageNet network lacks.
HUB_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
ZIP_SIGNATURE = b"PK\x03\x04"
GIT_LFS_SIGNATURE = b"version https://git-lfs"
LOG_BUFFER_PARTS = (
    "builtins.getattr",
    "mmengine.logging.history_buffer.HistoryBuffer",
    "numpy.dtype",
    "numpy.ndarray",
    *(
        f"numpy.{core}.multiarray.{name}"
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    ),
)


def read_tensors(path: Path, advice: str) -> Any:
    if is_directory(path):
        raise UserError(f"{path} is a directory. {advice}")
    if not is_file(path):
        raise UserError(f"There is no file {path}. Check the path.")
    _verify_file(path, advice)
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with _only_weights():
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # The parsers have no exception type in common.
        if _is_system_error(error):
            raise
        raise UserError(
            f"{path} cannot be read: {_describe_load_error(error)}. {advice}"
        ) from error


def _verify_file(path: Path, advice: str = "") -> None:
    """Check the CRCs, which torch.load ignores. safetensors and torch's legacy format have none."""
    with path.open("rb") as file:
        header = file.read(len(GIT_LFS_SIGNATURE))
    if header == GIT_LFS_SIGNATURE:
        raise UserError(f"{path} is a Git LFS pointer. Download the weights with git lfs pull.")
    if path.suffix == ".safetensors" or header.startswith(pickle.PROTO):
        return
    if not header.startswith(ZIP_SIGNATURE):
        content = f"begins with {header!r}" if header else "is empty"
        raise UserError(f"{path} is not a file of torch.save or a .safetensors file: it {content}.")
    try:
        with zipfile.ZipFile(path) as archive:
            # After torch.serialization.set_crc32_options(False), every CRC is written as 0.
            has_checksums = any(entry.CRC for entry in archive.infolist())
            invalid_entry = archive.testzip() if has_checksums else None
    except Exception as error:  # zipfile also raises its decompressors' exceptions.
        if _is_system_error(error):
            raise
        raise UserError(
            f"{path} is cut short or corrupt: its zip archive cannot be read "
            f"({summarize_error(error)}). Copy or download the file again. {advice}".rstrip()
        ) from error
    if invalid_entry:
        raise UserError(
            f"{path} is corrupt: its entry {invalid_entry} fails the CRC check. Copy or download "
            "the file again."
        )


def _is_system_error(error: Exception) -> bool:
    """Whether `error` says nothing about the file's content. An invalid offset gives EINVAL."""
    is_io_error = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
    return is_io_error or find_memory_error(error) is not None


def _describe_load_error(error: Exception) -> str:
    """Return the cause, without torch's advice to set weights_only=False."""
    if name := re.search(r"GLOBAL (\S+)", str(error)):
        return f"it holds Python objects ({name[1]}), and loading them could run code"
    if "_use_new_zipfile_serialization" in str(error):
        return (
            "it is a pickle, as saved before PyTorch 1.6, and holds Python objects that torch "
            "cannot load safely. If you trust its source, convert it with "
            "torch.save(torch.load(OLD, weights_only=False), NEW)"
        )
    cause = error.__context__ if isinstance(error, pickle.UnpicklingError) else None
    reason = summarize_error(cause or error).partition(". ")[0]
    return f"it does not parse as tensors and built-in types ({reason})"


def get_weights(checkpoint_dict: Any, source: Path) -> dict[str, Tensor]:
    """Return the tensors of a state dict, or of the `state_dict` entry of a checkpoint."""
    state = checkpoint_dict
    if isinstance(state, dict):
        state = state.get("state_dict", state)
    entries = state.items() if isinstance(state, dict) else ()
    if weights := {str(name): value for name, value in entries if isinstance(value, Tensor)}:
        return weights
    raise UserError(f"{source} contains no named tensors, at its top level or in `state_dict`.")


def read_foreign_tensors(path: Path) -> Any:
    """mmengine's checkpoints also hold its log buffers, for which stand-ins are built."""
    with _ignore_log_buffers():
        return read_tensors(path, "Give a file with the model's state_dict.")


@contextmanager
def loading_by_itself(backbone: nn.Module) -> Iterator[None]:
    """Around a backbone's own loader, which may convert weights, and skips unfit ones."""
    own = backbone.state_dict()
    loaded: set[str] = set()

    def note(_: nn.Module, weights: Mapping[str, Tensor], *__: Any) -> None:
        loaded.update(n for n in own if n in weights and weights[n].shape == own[n].shape)

    def load_verified(file: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(file, str | Path):
            _verify_file(Path(file))
        return default_load(file, *arguments, **options)

    default_load = torch.load
    advice = "Correct model.pretrained or model.backbone.init_cfg, or set it to None."
    try:
        with (
            _only_weights(),
            _ignore_log_buffers(),
            mock.patch.object(torch, "load", load_verified),
            backbone.register_load_state_dict_pre_hook(note),
        ):
            yield
    except (*CONFIG_ERRORS, EOFError, OSError, RuntimeError, pickle.UnpicklingError) as error:
        is_unpickling = isinstance(error, pickle.UnpicklingError)
        reason = _describe_load_error(error) if is_unpickling else summarize_error(error)
        raise UserError(f"The backbone's weights cannot be loaded ({reason}). {advice}") from error
    sizes = {name: value.numel() for name, value in backbone.named_parameters()}
    if (share := sum(sizes.get(name, 0) for name in loaded) / sum(sizes.values())) < LEAST_LOADED:
        raise UserError(f"The pretrained weights fit only {share:.0%} of the backbone. {advice}")


class _StandIn:
    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def _only_weights() -> AbstractContextManager[Any]:
    """Override both of torch's variables, also for loaders that pass weights_only=False."""
    return mock.patch.dict(
        os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1", TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="0"
    )


def _ignore_log_buffers() -> AbstractContextManager[Any]:
    return torch.serialization.safe_globals([(_StandIn, name) for name in LOG_BUFFER_PARTS])


def load_exactly(module: nn.Module, weights: Mapping[str, Tensor], *, otherwise: str) -> None:
    """Load `weights`, or raise with the differences and the advice in `otherwise`."""
    own = module.state_dict()
    faults = [f"{name} has no place in the network" for name in weights if name not in own]
    for name, tensor in own.items():
        if name not in weights:
            if not name.endswith("num_batches_tracked"):  # Old files lack this counter.
                faults.append(f"{name} is missing")
        elif weights[name].shape != tensor.shape:
            faults.append(f"{name} is {list(weights[name].shape)}, not {list(tensor.shape)}")
    if faults:
        raise UserError(f"{otherwise}\n{bullet_list(faults, limit=5)}")
    module.load_state_dict({**own, **weights})


def load_pretrained(backbone: nn.Module, source: str) -> None:
    path = _locate(source)
    weights = get_weights(read_foreign_tensors(path), path)
    # A whole model keeps its backbone under a prefix; an ImageNet network has a classifier.
    prefix = "backbone." if any(name.startswith("backbone.") for name in weights) else ""
    weights = {
        name.removeprefix(prefix): value
        for name, value in weights.items()
        if name.startswith(prefix) and not name.startswith("fc.")
    }
    load_exactly(
        backbone,
        weights,
        otherwise=f"The weights {source} do not fit the backbone. Set model.pretrained to weights "
        "of the same architecture, or to None for a random start.",
    )


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    if is_directory(path):
        return _find_hub_weights(path)
    if path_exists(path) or path.suffix in (".bin", ".pt", ".pth", ".safetensors"):
        return path
    from huggingface_hub import hf_hub_download  # Slow to import, and often not needed.

    try:
        return Path(hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # Network errors are of the hub's HTTP library, which changes.
        raise UserError(
            f"The weights {source} are not a file here, and could not be fetched from Hugging "
            f"Face ({summarize_error(error)}). Check the name and the connection, or download "
            "model.safetensors yourself and pass --cfg-options model.pretrained=FILE."
        ) from error


def _find_hub_weights(directory: Path) -> Path:
    """`directory` is a downloaded repository, or a models--OWNER--NAME directory of the cache."""
    if is_file(reference := directory / "refs/main"):
        directory = directory / "snapshots" / reference.read_text().strip()
    elif len(snapshots := list(directory.glob("snapshots/*/"))) == 1:
        directory = snapshots[0]
    for name in HUB_WEIGHT_FILES:
        if is_file(directory / name):
            return directory / name
    raise UserError(
        f"The directory {directory} contains no {' or '.join(HUB_WEIGHT_FILES)}. Set "
        "model.pretrained to the weights file."
    )
