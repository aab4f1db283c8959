"""Tasks and scores as text for the terminal."""

import math
from collections.abc import Iterable, Sequence

from prettytable import PrettyTable

from ..scenarios import Plan, short_name
from .results import Results, Scores


def format_tasks(plan: Plan) -> str:
    rows = [
        (
            f"{task.number} {short_name(task.name)}",
            len(task.train),
            len(task.held_out),
            len(plan.scored_after(task.number)),
        )
        for task in plan.tasks
    ]
    return _table(["Task", "Trains on", "Holds out", "Scored after it"], rows)


def format_progress(results: Results) -> str:
    own, overall = map(_number, (results.scores[-1].per_task[-1], results.final))
    return f"{results.metric} {own} on this task, {overall} on all so far"


def format_results(results: Results) -> str:
    last = results.scores[-1]
    changes = [*results.changes, math.nan]
    rows = [
        (
            f"{index + 1} {short_name(name)}",
            _number(scores.per_task[index]),
            _number(last.per_task[index]),
            _number(changes[index], sign="+"),
            _number(scores.overall),
            round(results.seconds[index]),
        )
        for index, (name, scores) in enumerate(zip(results.tasks, results.scores, strict=True))
    ]
    summary = f"Final {results.metric} {_overall(last)}"
    if results.changes:
        summary += f", average {_number(results.average)}, BWT {_number(results.bwt, sign='+')}"
        summary += f", forgetting {_number(results.forgetting)}"
    header = ["Task", "When learned", "At the end", "Change", "All so far", "Seconds"]
    return "\n".join(
        [
            _table(header, rows),
            summary,
            *_unscored(last, results.tasks),
            *_published(last, results.metric),
        ]
    )


def format_scores(scores: Scores, metric: str, tasks: Sequence[str], classes: Sequence[str]) -> str:
    by_class = zip(classes, map(_number, scores.per_class), strict=True)
    by_task = zip(map(short_name, tasks), map(_number, scores.per_task), strict=True)
    return "\n".join(
        [
            _table(["Class", "Score"], by_class),
            _table(["Task", metric], by_task),
            f"{metric} {_overall(scores)}",
            *_unscored(scores, tasks),
            *_published(scores, metric),
        ]
    )


def _overall(scores: Scores) -> str:
    text = f"{_number(scores.overall)} on held-out images"
    if scores.old is None or scores.new is None:
        return text
    return f"{text} (old classes {_number(scores.old)}, new {_number(scores.new)})"


def _unscored(scores: Scores, tasks: Sequence[str]) -> list[str]:
    pairs = zip(map(short_name, tasks), scores.per_task, strict=True)
    if not (names := [name for name, score in pairs if math.isnan(score)]):
        return []
    return [
        f"Not scored, for lack of validation images: {', '.join(names)}. "
        "extend takes those of earlier tasks with --old-data."
    ]


def _published(scores: Scores, metric: str) -> list[str]:
    if (published := scores.published) is None:
        return []
    return [
        f"Published protocol, only for comparison with papers: {metric} {_number(published.score)} "
        f"({published.trained_on} of its {published.images} images were trained on)"
    ]


def _number(value: float, sign: str = "") -> str:
    return "-" if math.isnan(value) else f"{value:{sign}.2f}"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    table = PrettyTable(header, align="r")
    table.align[header[0]] = "l"
    table.add_rows([list(row) for row in rows])
    return table.get_string()
