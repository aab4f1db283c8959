"""The network as an ONNX graph, from RGB pixels to logits of the same size."""

import copy
import io
import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from mmengine.utils import to_2tuple
from mmseg.models.utils import Upsample
from torch import Tensor, nn

from ..errors import UserError, summarize_error
from ..models.input_size import SizeConstraint, crop_to_size, pad_to_size
from .logits import get_test_padding, list_sliding_windows
from .plain import PlainModel

PACKAGES = ("onnx", "onnxruntime", "onnxscript")
TRACED_SIZE = (258, 326)  # No side is a multiple of 4, so that padding branches are traced.
VERIFIED_SIZES = ((200, 424), (256, 128), (67, 33), (1, 1))
TOLERANCE = 1e-3  # as a share of the largest logit
FIXED_SIZE = "Some networks export only for one size: pass --onnx-size HEIGHT WIDTH."


class PixelsToLogits(nn.Module):
    """What `predict` computes, for a batch and with operators that trace at symbolic sizes."""

    def __init__(self, model: PlainModel) -> None:
        super().__init__()
        self.network, self.constraint = model.network, model.size_constraint

    def forward(self, image: Tensor) -> Tensor:
        network, preprocessor = self.network, self.network.data_preprocessor
        inputs = image if preprocessor.channel_conversion else image.flip(1)  # mmseg reads BGR.
        if preprocessor._enable_normalize:
            inputs = (inputs - preprocessor.mean) / preprocessor.std
        if padding := get_test_padding(network):
            min_size = list(map(torch.sym_max, image.shape[2:], padding.get("size", (1, 1))))
            size = SizeConstraint(divisor=padding.get("size_divisor", 1)).round_size(min_size)
            inputs = pad_to_size(network, inputs, size)
        if network.test_cfg["mode"] == "whole":
            return crop_to_size(self.constraint.run_padded(network, inputs), image.shape[2:])
        height, width = inputs.shape[2:]
        sums = counts = inputs.new_zeros(height, width)
        for rows, columns in list_sliding_windows(network, (height, width)):
            logits = self.constraint.run_padded(network, inputs[..., rows, columns])
            right, bottom = max(width - columns.stop, 0), max(height - rows.stop, 0)
            margins = (columns.start, right, rows.start, bottom)
            sums = sums + F.pad(logits, margins)
            counts = counts + F.pad(torch.ones_like(logits[0, 0]), margins)
        return crop_to_size(sums / counts, image.shape[2:])


class AdaptiveAveragePool(nn.Module):
    """nn.AdaptiveAvgPool2d as matrix products. ONNX has no such operator for a dynamic size."""

    def __init__(self, output_size: Sequence[int]) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, inputs: Tensor) -> Tensor:
        rows, columns = map(_make_pooling_matrix, self.output_size, inputs.shape[2:])
        return rows @ inputs @ columns.T


def _make_pooling_matrix(bin_count: int, length: int) -> Tensor:
    bins, positions = torch.arange(bin_count)[:, None], torch.arange(length)
    is_in_bin = ((positions + 1) * bin_count > bins * length) & (
        positions * bin_count < (bins + 1) * length
    )
    return F.normalize(is_in_bin.float(), p=1, dim=1)


def _replace_static_layers(module: nn.Module) -> nn.Module:
    """Return a copy with equivalents of the layers that would keep the traced size."""
    module = copy.deepcopy(module)
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.AdaptiveAvgPool2d):
            output_size = to_2tuple(layer.output_size)
            if None not in output_size and max(output_size) > 1:
                module.set_submodule(name, AdaptiveAveragePool(output_size))
        elif isinstance(layer, Upsample) and not layer.size and layer.scale_factor % 1 == 0:
            upsample = nn.Upsample(None, layer.scale_factor, layer.mode, layer.align_corners)
            module.set_submodule(name, upsample)
    return module


def checked_onnx(model: PlainModel, size: tuple[int, int] | None) -> bytes:
    """For any images, or for one of `size`. onnxruntime must agree with torch on it."""
    if missing := [name for name in PACKAGES if not find_spec(name)]:
        raise UserError(
            f"--onnx needs more packages: pip install {' '.join(missing)}\n"
            "onnxruntime installs on Python 3.14, and has no build for 3.15."
        )
    if model.network.test_cfg["mode"] == "slide" and not size:
        raise UserError(
            "The model has model.test_cfg.mode='slide', and the number of windows in an ONNX "
            "graph cannot depend on the image size. Pass --onnx-size HEIGHT WIDTH."
        )
    import onnxruntime

    module = PixelsToLogits(model).eval()
    generator = torch.Generator().manual_seed(0)
    shapes = [(1, 3, *size)] * 2 if size else [(2, 3, *TRACED_SIZE)]
    shapes += [] if size else [(1, 3, *other_size) for other_size in VERIFIED_SIZES]
    batches = [255 * torch.rand(shape, generator=generator) for shape in shapes]
    advice = "" if size else FIXED_SIZE
    try:
        with _quietly():
            program = torch.onnx.export(
                _replace_static_layers(module),
                (batches[0],),
                input_names=["image"],
                output_names=["logits"],
                dynamic_shapes=None if size else [{0: "images", 2: "height", 3: "width"}],
                verbose=False,
            )
        assert program is not None
        labels = dict(classes=model.classes, palette=model.palette)
        program.model.metadata_props.update({key: json.dumps(one) for key, one in labels.items()})
        graph = program.model_proto.SerializeToString()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        outputs = [session.run(None, {"image": batch.numpy()})[0] for batch in batches]
    except Exception as error:  # The exporter and the runtime have many errors of their own.
        reason = summarize_error(error.__cause__ or error)[:300]
        raise UserError(f"The network cannot be run as ONNX ({reason}). {advice}") from error
    for batch, actual in zip(batches, map(torch.from_numpy, outputs), strict=True):
        expected = module(batch)
        tolerance = TOLERANCE * expected[:, model.learned_ids].abs().max()
        # The relative term allows for the rounding of UNLEARNED_LOGIT.
        if actual.shape != expected.shape or not actual.allclose(expected, 1e-5, float(tolerance)):
            raise UserError(
                f"onnxruntime and torch give different logits for an input of shape "
                f"{tuple(batch.shape)}. {advice}"
            )
    return graph


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of operators that it has no use for, and prints graphs when it fails."""
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
