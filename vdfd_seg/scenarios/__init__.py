"""Which images and labels each task learns from and is scored on."""

from .classes import ClassScenario
from .domains import DomainScenario
from .labels import LabelScenario
from .plan import BACKGROUND, UNNAMED, VOID, Plan, Source, Task, has_background, short_name
from .split import ScenarioError, composed

# By the `mode` of a config's scenario.
SCENARIOS: dict[str, type[ClassScenario | DomainScenario | LabelScenario]] = {
    "domains": DomainScenario,
    "overlapped": ClassScenario,
    "disjoint": ClassScenario,
    "task-incremental": LabelScenario,
    "class-incremental": LabelScenario,
}

__all__ = [
    "BACKGROUND",
    "SCENARIOS",
    "UNNAMED",
    "VOID",
    "ClassScenario",
    "DomainScenario",
    "LabelScenario",
    "Plan",
    "ScenarioError",
    "Source",
    "Task",
    "composed",
    "has_background",
    "short_name",
]
