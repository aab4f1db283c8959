"""Recognizes outputs that have no manifest, by their format and their modification times.

A command writes related files within seconds, so an edit of one shows in their timestamps.
"""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

from PIL import Image

from ..files import is_file

EXPORT_HEADER = "# Exported by vdfd-seg, for mmseg.apis.init_model.\n"
PREDICTION_COMMENT = "Predicted by vdfd-seg"
MAX_WRITE_SECONDS = 60
MAX_HEADER_BYTES = 2**16
REPORT_PATTERN = r"""\s*<!DOCTYPE html>.*"default-src 'none'; img-src data:; style-src """
TABLE_PATTERNS = {
    ".csv": r'"(Method|Class|Domain)","',
    ".md": r"### [^\n]*\n\n\| (Method|Class|Domain) \|",
    ".tex": r"% Needs \\usepackage\{booktabs\}\.\n\\begin\{table\}\n\\centering\\small\n",
}
RUN_PATTERNS = {
    "report.html": REPORT_PATTERN,
    "resolved_config.py": r"amp = .*\ncontinual_losses = .*\nsave_minutes = ",
    "results.json": r'\{\n "format": 1,\n "method": ',
    "tasks.json": r'\{\n "tasks": \[\n  \{\n   "number": 1,',
    "train.log": r"\Z|.*^[\d-]{10} [\d:]{8} (Checking the images|Learning task \d|Nothing is )",
}


def is_comparison_output(path: Path) -> bool:
    report = path.with_name("report.html")
    if path == report:
        tables = (path.with_name(f"table{suffix}") for suffix in TABLE_PATTERNS)
        return any(map(is_comparison_output, tables))
    return (
        _matches(path, TABLE_PATTERNS[path.suffix])
        and _matches(report, REPORT_PATTERN)
        and _were_written_together(path, report)
    )


def is_export_output(path: Path) -> bool:
    config, weights = path.with_name("config.py"), path.with_name("model.pth")
    return (
        _matches(config, re.escape(EXPORT_HEADER))
        and _were_written_together(config, weights)
        and _has_pickled_keys(weights, "state_dict", "dataset_meta")
        and (path in (config, weights) or _were_written_together(weights, path))
    )


def is_prediction_output(output_directory: Path, path: Path) -> bool:
    legend = output_directory / "masks/legend.json"
    if path == legend:
        return _matches(path, rf'\{{\n "comment": "{PREDICTION_COMMENT}",')
    name = Path(*path.relative_to(output_directory).parts[1:])
    mask = output_directory / "masks" / name.with_suffix(".png")
    overlay = output_directory / "overlays" / name.with_suffix(".jpg")
    if is_file(mask) and is_file(overlay):
        return _has_prediction_comment(mask) and _were_written_together(mask, overlay)
    is_unmodified = is_file(legend) and path.stat().st_mtime <= legend.stat().st_mtime
    return is_unmodified and _has_prediction_comment(path)


def contains_run(directory: Path) -> bool:
    return any(_has_run_format(directory / name) for name in ("resolved_config.py", "tasks.json"))


def is_run_output(work_directory: Path, path: Path) -> bool:
    """A copy of one of a run's files does not count without the run's plan or config."""
    config, log = work_directory / "resolved_config.py", work_directory / "train.log"
    if path != log and not contains_run(work_directory):  # A refused command left only its log.
        return False
    if path == config:
        is_unmodified = is_file(log) and config.stat().st_mtime <= log.stat().st_mtime
        return is_unmodified and _has_run_format(config)
    if path.suffix == ".pth":
        return _has_pickled_keys(path, "format", "config", "planned_tasks")
    return path.parent != work_directory or _has_run_format(path)


def _has_run_format(path: Path) -> bool:
    return _matches(path, RUN_PATTERNS[path.name])


def _matches(path: Path, pattern: str) -> bool:
    if not is_file(path):
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return bool(re.match(pattern, file.read(MAX_HEADER_BYTES), re.DOTALL | re.MULTILINE))


def _were_written_together(first: Path, second: Path) -> bool:
    if not (is_file(first) and is_file(second)):
        return False
    return 0 <= second.stat().st_mtime - first.stat().st_mtime <= MAX_WRITE_SECONDS


def _has_pickled_keys(path: Path, *keys: str) -> bool:
    """Search the pickle in a file of `torch.save`, without unpickling it."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        pickles = [archive.read(name) for name in archive.namelist() if name.endswith("/data.pkl")]
        return any(all(key.encode() in pickle for key in keys) for pickle in pickles)
    return False


def _has_prediction_comment(path: Path) -> bool:
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
        return image.info.get("comment") in (PREDICTION_COMMENT, PREDICTION_COMMENT.encode())
    return False
