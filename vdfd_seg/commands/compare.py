"""Put runs side by side: tables over seeds, curves and predictions."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import UserError
from ..files import is_directory

PRINTED = ("table", "published", "cost")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", metavar="RUN_DIR", nargs="+", type=Path, help="work directories of one protocol"
    )
    parser.add_argument(
        "--out", metavar="DIR", type=Path, required=True, help="for report.html and the tables"
    )
    images = parser.add_mutually_exclusive_group()
    images.add_argument(
        "--data-root", metavar="DIR", type=Path, help="the dataset, if it is not where it was"
    )
    images.add_argument(
        "--no-images",
        action="store_true",
        help="leave the dataset's images and labels out, for a report that is shared",
    )


def run(arguments: Namespace) -> None:
    from ..engine import WorkDir, read_pictures, read_run
    from ..evaluation import (
        Comparison,
        as_text,
        list_table_files,
        tables_of,
        write_report,
        write_tables,
    )
    from ..outputs import OutputDirectory
    from ..outputs.legacy import is_comparison_output

    out = WorkDir(arguments.out)
    outputs = OutputDirectory(
        out.path, "compare", is_legacy_output=is_comparison_output, main_file=out.report
    )
    if out.contains_run():
        raise UserError(f"{out.path} is the work directory of a run. Choose another --out.")
    if arguments.data_root and not is_directory(arguments.data_root):
        raise UserError(f"{arguments.data_root} is not a folder. Correct --data-root.")

    distinct = {path.resolve(): path for path in arguments.runs}.values()
    comparison = Comparison.of([read_run(path) for path in distinct])
    pictures = read_pictures(comparison, arguments.data_root, why_not=_why_no_images(arguments))
    tables = tables_of(comparison)
    # An earlier comparison's table would pass for a result of these runs.
    obsolete = list(filter(outputs.owns, list_table_files(out.path, tables)))
    with outputs.write_together(obsolete=obsolete):
        write_tables(out.path, tables)
        write_report(out.report, comparison, pictures)

    paragraphs = [as_text(table) for name in PRINTED if (table := tables[name])]
    paragraphs += [pictures.note] if pictures.note else []
    print(*paragraphs, f"Wrote {out.report}, and the tables beside it.", sep="\n\n")


def _why_no_images(arguments: Namespace) -> str:
    from ..engine import WorkDir

    if arguments.no_images:
        return "this report was made with --no-images."
    if any(WorkDir(parent).contains_run() for parent in arguments.out.resolve().parents):
        return "--out is inside a work directory, which must not keep any."
    return ""
