"""Selects the loss terms that are minimized, and rejects a penalty that would only be logged."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch.utils._pytree import tree_leaves

from ..errors import UserError


def is_objective_term(key: str) -> bool:
    """Return whether NAME contains "loss". `key` is OWNER.NAME, where OWNER is a head or a loss."""
    return "loss" in key.partition(".")[2]


def select_objective_terms(terms: Mapping[str, Any]) -> dict[str, Any]:
    """Return the terms that are minimized.

    Any other term is only logged, so it must be detached or an input of a minimized term.
    """
    objective = {key: value for key, value in terms.items() if is_objective_term(key)}
    for key, value in terms.items():
        if key not in objective and not _is_computed_from(objective.values(), value):
            raise UserError(
                f'The term {key} has a gradient, but only terms with "loss" in their name are '
                f"minimized. To minimize it, name it loss_{key.partition('.')[2]}. "
                "To only log it, return it with .detach()."
            )
    return objective


def _is_computed_from(outputs: Iterable[Any], inputs: Any) -> bool:
    """Return whether the autograd graph of `outputs` contains every node of `inputs`."""
    missing_nodes, pending_nodes = _get_nodes(inputs), _get_nodes(list(outputs))
    visited_nodes: set[Any] = {None}
    while pending_nodes and (missing_nodes := missing_nodes - pending_nodes):
        visited_nodes |= pending_nodes
        parents = {parent for node in pending_nodes for parent, _ in node.next_functions}
        pending_nodes = parents - visited_nodes
    return not missing_nodes


def _get_nodes(tensors: Any) -> set[Any]:
    return {getattr(tensor, "grad_fn", None) for tensor in tree_leaves(tensors)} - {None}
