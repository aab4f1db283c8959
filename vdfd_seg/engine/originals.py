"""The previews' images and labels, read from the dataset without running anything of a run's.

A run may come from someone else. Its config is Python, and a `type` in it can name any function.
"""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.registry import init_default_scope
from PIL import Image

from ..datasets import Catalog, MaskCatalog, check_files
from ..errors import CONFIG_ERRORS, UserError, describe_error
from ..evaluation import Original
from ..files import is_file
from ..scenarios import Plan, Task
from .previews import small_mask
from .stored_config import make_read_only_datasets
from .workdir import WorkDir

# Their output is no longer in the range 0 to 255.
NORMALIZING_TRANSFORMS = ("Normalize", "Rerange")
VOID_COLOUR = (255, 255, 255)


def read_originals(
    work_dirs: Sequence[WorkDir], plan: Plan, data_root: Path | None
) -> tuple[dict[str, Original], str]:
    """Those of the first run that leads to any, and why others are missing."""
    reasons = []
    for work_dir in work_dirs:
        try:
            catalog = _catalog(work_dir, plan, data_root)
        except (UserError, OSError) as error:  # Someone else's data root may be closed.
            reasons.append(str(error))
            continue
        originals, image_reasons = {}, []
        for image in plan.previews:
            try:
                originals[image] = _original(catalog, plan.tasks[-1], image)
            except (*CONFIG_ERRORS, OSError, UserError) as error:
                image_reasons.append(" ".join(describe_error(error).split()))
        return originals, next(iter(image_reasons), "")
    return {}, reasons[0]


def _catalog(work_dir: WorkDir, plan: Plan, data_root: Path | None) -> Catalog:
    if not is_file(work_dir.config):
        raise UserError(f"{work_dir.config} is missing.")
    try:
        values = _assignments(work_dir.config)
        root = data_root or Path(_literal(values["data_root"])).expanduser()
        train, val = (_literal(values[f"{s}_dataloader"])["dataset"] for s in ("train", "val"))
        pipeline = [step for step in val["pipeline"] if step["type"] not in NORMALIZING_TRANSFORMS]
        datasets = dict(train={**train, "pipeline": pipeline}, val={**val, "pipeline": pipeline})
    except (LookupError, RuntimeError, SyntaxError, TypeError, ValueError) as error:
        raise UserError(
            f"the datasets in {work_dir.config} cannot be read as literals: {describe_error(error)}"
        ) from error
    if not any(is_file(root / image) for image in plan.previews):
        raise UserError(f"they are not in {root}. If the data has moved, give --data-root.")
    init_default_scope("mmseg")
    return MaskCatalog(root, **make_read_only_datasets(datasets))


def _assignments(config: Path) -> dict[str, ast.expr]:
    statements = ast.parse(config.read_bytes()).body
    return {ast.unparse(s.targets[0]): s.value for s in statements if isinstance(s, ast.Assign)}


def _literal(node: ast.expr) -> Any:
    """ast.literal_eval, and the dict(key=value) that mmengine writes."""
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {keyword.arg: _literal(keyword.value) for keyword in keywords}
        case ast.List(elts=items):
            return list(map(_literal, items))
    return ast.literal_eval(node)


def _original(catalog: Catalog, task: Task, image: str) -> Original:
    check_files(catalog, [image])
    sample = catalog.dataset([image], catalog.val_pipeline, task.outputs(training=False))[0]
    palette = [catalog.palette[label] for label in task.classes]
    palette += [list(VOID_COLOUR)] * (256 - len(palette))
    truth = small_mask(sample["data_samples"].gt_sem_seg.data[0], palette)
    rgb = sample["inputs"].flip(0).permute(1, 2, 0).byte().numpy()
    return Original(photograph=Image.fromarray(rgb).resize(truth.size), truth=truth)
