"""Sets a table for the terminal, and as Markdown, CSV and LaTeX. Names stay text in each."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from prettytable import PrettyTable

from ..files import replacing
from .summaries import MISSING, Cell, Estimate, Table

LATEX_ESCAPES = str.maketrans(
    {
        **{special: f"\\{special}" for special in "#$%&_{}"},
        # At the start of a row, these would be read as options of the line break before it.
        **{option: f"{{{option}}}" for option in "[*"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        MISSING: "--",
    }
)
# What a spreadsheet would run as a formula, or read as a number or a date, like the drive 0016E5.
NOT_PLAIN_TEXT = re.compile(r" *([=+\-@]|\d[\d.,:/ eE+\-%]*$)")


def as_text(table: Table) -> str:
    grid = PrettyTable(table.header, align="r")
    grid.align[table.header[0]] = "l"
    for group in table.groups:
        grid.add_rows([list(map(_one_line, row)) for row in group], divider=True)
    return "\n".join([_one_line(table.title), grid.get_string(), *map(_one_line, table.notes)])


def as_markdown(table: Table) -> str:
    def line(cells: Iterable[Cell]) -> str:
        texts = (f"**{_markdown(cell)}**" if _is_best(cell) else _markdown(cell) for cell in cells)
        return f"| {' | '.join(texts)} |"

    alignment = "|:--" + "|--:" * (len(table.header) - 1) + "|"
    grid = "\n".join([line(table.header), alignment, *map(line, table.rows)])
    return "\n\n".join([f"### {_markdown(table.title)}", grid, *map(_markdown, table.notes)]) + "\n"


def as_latex(table: Table) -> str:
    def line(cells: Iterable[Cell]) -> str:
        texts = (
            rf"\textbf{{{_latex(cell)}}}" if _is_best(cell) else _latex(cell) for cell in cells
        )
        return " & ".join(texts) + r" \\"

    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{_latex(table.title)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        line(table.header),
        *(text for group in table.groups for text in (r"\midrule", *map(line, group))),
        r"\bottomrule",
        r"\end{tabular}",
        *(rf"\par\smallskip{{\footnotesize\raggedright {_latex(n)}\par}}" for n in table.notes),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def as_csv(table: Table) -> str:
    """An estimate takes two columns, with unrounded numbers."""
    header = [
        name
        for title, cell in zip(table.header, table.rows[0], strict=True)
        for name in ([title, f"{title} std"] if isinstance(cell, Estimate) else [title])
    ]
    text = io.StringIO()
    rows: list[Iterable[Cell]] = [header, *table.rows]
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([value for cell in row for value in _csv_values(cell)] for row in rows)
    return text.getvalue()


TABLE_FORMATS = dict(md=as_markdown, csv=as_csv, tex=as_latex)


def list_table_files(directory: Path, names: Iterable[str]) -> list[Path]:
    return [directory / f"{name}.{suffix}" for name in names for suffix in TABLE_FORMATS]


def write_tables(directory: Path, tables: Mapping[str, Table | None]) -> None:
    for name, table in tables.items():
        if table:
            for suffix, as_format in TABLE_FORMATS.items():
                with replacing(directory / f"{name}.{suffix}") as draft:
                    draft.write_text(as_format(table), encoding="utf-8")


def _is_best(cell: Cell) -> bool:
    return isinstance(cell, Estimate) and cell.best


def _one_line(cell: Cell) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in str(cell))


def _markdown(cell: Cell) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", _one_line(cell))


def _latex(cell: Cell) -> str:
    text = _one_line(cell).translate(LATEX_ESCAPES)
    return re.sub("^-(?=[0-9])", "$-$", text) if isinstance(cell, Estimate) else text


def _csv_values(cell: Cell) -> list[str | float | None]:
    if isinstance(cell, Estimate):
        return [None if math.isnan(value) else value for value in (cell.mean, cell.std)]
    if isinstance(cell, int):
        return [cell]
    text = _one_line(cell)
    return [f"'{text}" if NOT_PLAIN_TEXT.match(text) else text]
