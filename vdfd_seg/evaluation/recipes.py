"""Says in few words how recipes differ. A recipe is a config's keys, flattened."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

Recipe = Mapping[str, Any]

UNSET = "not set"
NAMED_KEYS = 3  # in one label or sentence
METHOD_KEYS = ("continual_losses.", "custom_hooks.", "model.taps.")
PARTS = {
    "model": "network",
    "optim_wrapper": "optimizer",
    "param_scheduler": "schedule",
    "train_dataloader": "batches or augmentation",
}


def differing_keys(recipes: Sequence[Recipe]) -> list[str]:
    keys = dict.fromkeys(key for recipe in recipes for key in recipe)
    return [key for key in keys if _variants(recipes, [key]) > 1]


def distinguish(recipe: Recipe, siblings: Sequence[Recipe]) -> list[str]:
    """KEY=VALUE for enough keys to tell `recipe` from each other one among `siblings`."""
    keys = differing_keys(siblings)
    named = keys if len(keys) <= NAMED_KEYS else _telling_keys(siblings, keys)
    known = {key for sibling in siblings for key in sibling}
    settings = [f"{_shortened(key, known)}={recipe.get(key, UNSET)}" for key in named]
    return settings + ([f"{len(keys) - len(named)} more"] if named != keys else [])


def confounds(recipes: Mapping[str, Recipe], joint_labels: Collection[str] = ()) -> list[str]:
    """A sentence for each part, other than the method, in which the labelled recipes differ.

    The rows of `joint_labels` have one task, so the settings of later tasks do not apply to them.
    """

    def select_recipes(key: str) -> dict[str, Recipe]:
        excluded = joint_labels if key.startswith("schedule.later.") else ()
        return {label: recipe for label, recipe in recipes.items() if label not in excluded}

    keys_by_part = defaultdict(list)
    for key in differing_keys(list(recipes.values())):
        differs = _variants(list(select_recipes(key).values()), [key]) > 1
        if differs and not key.startswith(METHOD_KEYS):
            top = key.partition(".")[0]
            keys_by_part[PARTS.get(top, top)].append(key)
    sentences = []
    for part, keys in keys_by_part.items():
        clauses = [
            f"{key} is {_who_has_what(select_recipes(key), key, row_count=len(recipes))}."
            for key in keys[:NAMED_KEYS]
        ]
        clauses += [f"Further keys: {len(keys) - NAMED_KEYS}."] if keys[NAMED_KEYS:] else []
        sentences.append(f"The rows differ in {part}, not only in method: {' '.join(clauses)}")
    return sentences


def _variants(recipes: Sequence[Recipe], keys: Sequence[str]) -> int:
    return len({tuple(recipe.get(key) for key in keys) for recipe in recipes})


def _telling_keys(recipes: Sequence[Recipe], keys: Sequence[str]) -> list[str]:
    telling: list[str] = []
    for key in keys:
        if _variants(recipes, [*telling, key]) > _variants(recipes, telling):
            telling.append(key)
    return telling


def _shortened(key: str, known: Collection[str]) -> str:
    """The shortest end of the dotted key that starts with a word and is no other key's end."""
    parts = key.split(".")
    for start in reversed(range(len(parts))):
        end = ".".join(parts[start:])
        if not parts[start].isdigit() and sum(f".{k}".endswith(f".{end}") for k in known) == 1:
            return end
    return key


def _who_has_what(recipes: Mapping[str, Recipe], key: str, *, row_count: int) -> str:
    holders = defaultdict(list)
    for label, recipe in recipes.items():
        holders[recipe.get(key, UNSET)].append(label)
    *rare, usual = sorted(holders, key=lambda value: len(holders[value]))
    clauses = [f"{value} for {', '.join(holders[value])}" for value in rare]
    covers_all_rows = len(recipes) == row_count
    rest = "the others" if holders[usual][1:] and covers_all_rows else ", ".join(holders[usual])
    return "; ".join([*clauses, f"{usual} for {rest}"])
