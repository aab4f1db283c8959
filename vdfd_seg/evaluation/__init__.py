"""Metrics, the results file, tables and reports. Importing registers the metrics."""

from .. import compat  # noqa: F401
from .comparison import Comparison
from .gallery import Original, Pictures
from .markup import as_text, list_table_files, write_tables
from .metrics import Accuracy, MeanIoU
from .report import write_report
from .results import PublishedScore, Results, Scores, mean_of_present
from .runs import Run, UnscoredRun
from .summaries import tables_of
from .tables import format_progress, format_results, format_scores, format_tasks

__all__ = [
    "Accuracy",
    "Comparison",
    "MeanIoU",
    "Original",
    "Pictures",
    "PublishedScore",
    "Results",
    "Run",
    "Scores",
    "UnscoredRun",
    "as_text",
    "format_progress",
    "format_results",
    "format_scores",
    "format_tasks",
    "list_table_files",
    "mean_of_present",
    "tables_of",
    "write_report",
    "write_tables",
]
