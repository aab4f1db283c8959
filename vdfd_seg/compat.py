"""Every patch of a dependency, each with its reason. Import this before mmseg."""

import importlib.util
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, NoReturn

from .errors import UserError

# mmengine requires the build of OpenCV that needs libGL, which servers often lack.
try:
    import cv2  # noqa: F401
except ImportError as error:
    raise UserError(
        f"OpenCV does not load ({error}). Its headless build needs no system library:\n"
        "  pip uninstall -y opencv-python && "
        "pip install --force-reinstall --no-deps opencv-python-headless"
    ) from error

import mmcv.image.geometric
import mmcv.transforms.processing
import mmengine.config.config
import mmengine.device.utils
import mmengine.utils.dl_utils.misc
import torch.utils.checkpoint
from mmcv.utils import ext_loader
from torch import nn

_PACKAGE = Path(__file__).parent
# A wheel holds the configs in the package; a checkout holds them beside it.
SHIPPED_CONFIGS = (_PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent) / "configs"
_scale_size = mmcv.image.geometric._scale_size
_locate_config = mmengine.config.Config._get_cfg_path
# mmengine's Runner selects this for loader workers, and warns if another is already set. Python's
# default, forkserver, would share no decoded images and would import the user's script again.
WORKER_START_METHOD = "spawn" if sys.platform == "win32" else "fork"
_ONEDNN_CHANNEL_BLOCK = 16  # with AVX-512; it is 8 with AVX2


def locate_config(name: str, beside: str) -> tuple[str, str | None]:
    package, _, path = name.partition("::")
    if package == "vdfd_seg":
        return str(SHIPPED_CONFIGS / path), None
    if package == "mmseg" and (spec := importlib.util.find_spec("mmseg")):
        return str(Path(str(spec.origin)).parent / ".mim/configs" / path), None
    return _locate_config(name, beside)


def _scale_to_nonzero_size(size: tuple[int, int], scale: Any) -> tuple[int, ...]:
    return tuple(max(side, 1) for side in _scale_size(size, scale))


def _refuse_operator(name: str, *_: object, **__: object) -> NoReturn:
    raise UserError(
        f"This network calls mmcv's compiled operator `{name}`, which mmcv-lite lacks. "
        "Install the full mmcv in its place, or choose another network."
    )


def _load_refusing_operators(_: str, names: Sequence[str]) -> SimpleNamespace:
    return SimpleNamespace(**{name: partial(_refuse_operator, name) for name in names})


def _open_config(file: str, mode: str = "r", encoding: str | None = None) -> IO[str]:
    return Path(file).open(mode, encoding="utf-8-sig" if mode == "r" else encoding)


@contextmanager
def launchers_without_gpus() -> Iterator[None]:
    """mmengine's launchers choose a GPU also where there is none."""
    choose = torch.cuda.set_device
    if not torch.cuda.is_available():
        torch.cuda.set_device = lambda device: None
    try:
        yield
    finally:
        torch.cuda.set_device = choose


def choose_memory_format(network: nn.Module, device_type: str) -> torch.memory_format:
    """Return channels-last, which is faster, unless it would corrupt the gradients of `network`.

    On a CPU, oneDNN writes past a buffer in the backward pass of a strided 1×1 convolution whose
    channels-last input is narrower than a channel block.
    See https://github.com/uxlfoundation/oneDNN/issues/6035.
    """
    is_affected = device_type == "cpu" and any(
        isinstance(layer, nn.Conv2d)
        and layer.kernel_size == (1, 1)
        and layer.stride != (1, 1)
        and layer.in_channels // layer.groups < _ONEDNN_CHANNEL_BLOCK
        for layer in network.modules()
    )
    return torch.contiguous_format if is_affected else torch.channels_last


# mmengine fails on the byte-order mark that Windows editors put before a config.
mmengine.config.config.open = _open_config

# mmengine finds "mmseg::…" through pkg_resources, which is gone, and knows no "vdfd_seg::…".
mmengine.config.Config._get_cfg_path = staticmethod(locate_config)

# mmengine looks for mmcv's compiled operators with pkgutil.find_loader, which Python 3.14 removed.
mmengine.utils.dl_utils.misc.pkgutil = SimpleNamespace(find_loader=importlib.util.find_spec)

# mmseg imports mmcv's compiled operators whether or not a network uses them.
if importlib.util.find_spec("mmcv._ext") is None:
    ext_loader.load_ext = _load_refusing_operators

# mmcv's Resize rounds the short side of a very narrow image to 0 pixels.
mmcv.image.geometric._scale_size = mmcv.transforms.processing._scale_size = _scale_to_nonzero_size

# mmseg's with_cp leaves torch to choose its old checkpointing, which the gradient pass cannot use.
torch.utils.checkpoint.checkpoint = partial(torch.utils.checkpoint.checkpoint, use_reentrant=False)

# mmengine moves models to Apple's GPU, which has no float64 for the drift.
if mmengine.device.utils.DEVICE == "mps":
    mmengine.device.utils.DEVICE = "cpu"

# mmseg warns of its own deprecated helper, and of the loss average that the recipes prescribe.
warnings.filterwarnings("ignore", message=r"``build_loss`` would be deprecated")
warnings.filterwarnings("ignore", message=r"Default ``avg_non_ignore`` is False")

# A progress bar or a lock sets Python's default start method, which mmengine then rightly replaces.
warnings.filterwarnings("ignore", message=r"Multi-processing start .* setting `forkserver`")
# DDP takes the two ways to write a 1×1 kernel's strides for different layouts.
warnings.filterwarnings("ignore", message=r"Grad strides do not match bucket view strides")
# mmseg advises one output for two classes, which could then not grow.
warnings.filterwarnings("ignore", message=r"For binary segmentation, we suggest")
