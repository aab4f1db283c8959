"""Reads work directories for reports, and writes a run's own."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mmengine.dist import master_only
from PIL import Image

from ..errors import UserError
from ..evaluation import Comparison, Pictures, Results, Run, UnscoredRun, write_report
from ..files import is_directory, path_exists
from ..scenarios import Plan
from .originals import read_originals
from .portable_config import make_recipe_portable
from .workdir import WorkDir


@master_only
def write_own_report(results: Results, plan: Plan, work_dir: WorkDir) -> None:
    """Without images or labels, which a work directory must not keep."""
    pictures = Pictures(
        previews=plan.previews,
        prediction=lambda _, task, preview: _read_mask(work_dir.prediction(task, preview)),
        note="A run keeps no image and no label. The command compare shows them beside these.",
    )
    run = Run.from_json(results.to_json(), Path(work_dir.path.resolve().name))
    write_report(work_dir.report, Comparison.of([run]), pictures)


def read_run(path: Path) -> Run | UnscoredRun:
    work_dir = WorkDir(path)
    if not is_directory(path):
        raise UserError(f"{path} is not a folder. Give the --work-dir of a run.")
    if path_exists(work_dir.results):
        run = Run.read(work_dir.results)
        return replace(run, recipe=make_recipe_portable(run.recipe))
    if work_dir.saved_tasks():
        raise UserError(f"{work_dir.results} is missing. train --resume writes it again.")
    if not path_exists(work_dir.tasks):
        raise UserError(f"{path} holds no {work_dir.results.name}. Give the --work-dir of a run.")
    plan = work_dir.read_plan()
    protocol = dict(order=plan.sequence, images=plan.digest)
    return UnscoredRun(path=path, protocol=protocol, planned_tasks=len(plan.tasks))


def read_pictures(comparison: Comparison, data_root: Path | None, *, why_not: str = "") -> Pictures:
    """With the previews' images and labels where they are found, unless `why_not` says why not."""
    work_dirs = [WorkDir(run.path) for row in comparison.rows for run in row.runs]
    plan = _first_plan(work_dirs)
    pictures = Pictures(
        previews=plan.previews if plan else [],
        prediction=lambda run, task, image: _read_mask(WorkDir(run.path).prediction(task, image)),
    )
    if plan and plan.previews and not why_not:
        originals, why_not = read_originals(work_dirs, plan, data_root)
        pictures = replace(pictures, originals=originals)
    if not why_not:
        return pictures
    count = len(pictures.previews) - len(pictures.originals)
    some = f" for {count} of {len(pictures.previews)} previews" if pictures.originals else ""
    return replace(pictures, note=f"Images and ground truth are left out{some}: {why_not}")


def _first_plan(work_dirs: Sequence[WorkDir]) -> Plan | None:
    """Runs of one protocol have the same previews. Scores alone need no plan."""
    for work_dir in work_dirs:
        with suppress(UserError):
            return work_dir.read_plan()
    return None


def _read_mask(path: Path) -> Image.Image | None:
    with suppress(OSError), Image.open(path, formats=["PNG"]) as mask:
        return mask.convert("P")
    return None
