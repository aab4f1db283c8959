"""Writes a model that MMSegmentation loads without this package."""

from collections.abc import Sequence
from pathlib import Path

from mmengine.config import Config
from mmseg.registry import MODELS, TRANSFORMS

from ..engine.checkpoint import write_tensors
from ..engine.options import walk
from ..errors import UserError
from ..files import replacing
from ..outputs import OutputDirectory
from ..outputs.legacy import EXPORT_HEADER, is_export_output
from .onnx_model import checked_onnx
from .plain import PlainModel


def write_export(
    model: PlainModel,
    out: Path,
    *,
    imports: Sequence[str],
    onnx: bool,
    onnx_size: tuple[int, int] | None,
) -> list[Path]:
    config_file, weights_file, onnx_file = (
        out / n for n in ("config.py", "model.pth", "model.onnx")
    )
    outputs = OutputDirectory(
        out, "export", is_legacy_output=is_export_output, main_file=config_file
    )
    _refuse_own_parts(model)
    graph = checked_onnx(model, onnx_size) if onnx else None

    custom = dict(custom_imports=dict(imports=list(imports))) if imports else {}
    config_text = Config({**model.config, **custom}).pretty_text
    weights = {name: value.contiguous() for name, value in model.network.state_dict().items()}
    meta = dict(dataset_meta=dict(classes=model.classes, palette=model.palette))
    # An earlier model.onnx must not remain with the new weights.
    with outputs.write_together(obsolete=[onnx_file]):
        with replacing(config_file) as draft:
            draft.write_text(EXPORT_HEADER + config_text, encoding="utf-8")
        write_tensors(weights_file, dict(state_dict=weights, meta=meta))
        if graph is not None:
            with replacing(onnx_file) as draft:
                draft.write_bytes(graph)
    return [config_file, weights_file] + ([] if graph is None else [onnx_file])


def _refuse_own_parts(model: PlainModel) -> None:
    """The first step of the view has a namesake in mmcv."""
    for key, name in walk([model.config["model"], model.config["test_pipeline"][1:]]):
        part = key.endswith(".type") and (MODELS.get(name) or TRANSFORMS.get(name))
        if part and part.__module__.startswith("vdfd_seg."):
            raise UserError(f"{name} is a part of vdfd-seg, which MMSegmentation alone lacks.")
