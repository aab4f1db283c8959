"""What every continual model has: a list of losses, taps, a precision and a present task."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from mmengine.model import BaseModel
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_leaves

from ..errors import UserError
from ..scenarios import Task
from .interface import ContinualLoss, ForwardRecord, Stage
from .objective import select_objective_terms
from .taps import Tap
from .weights import load_pretrained, loading_by_itself


class Teacher:
    """The network as the last task left it. It is no module, so nothing trains or saves it."""

    def __init__(self, model: "ContinualModel") -> None:
        self.model = model.plain_copy().requires_grad_(False).eval()

    def __call__(self, record: ForwardRecord) -> ForwardRecord:
        return self.model.observe(record.inputs, record.labels, record.features)


class ContinualModel(BaseModel):
    """Mixed into a model, which calls `set_up`, and has `forward` and the stubs below."""

    task: Task
    taps: dict[str, Tap]
    continual_losses: nn.ModuleDict
    teacher: Teacher | None = None
    compute_dtype = torch.float32
    memory_format = torch.contiguous_format
    freeze_norm = False
    freeze_backbone = False
    iteration_count: float = torch.inf  # of the current task; the engine sets it for begin_task
    compiles = False

    @property
    def classifier(self) -> Any:
        """The layer with a row for each output."""
        raise NotImplementedError

    def resize_classifier(self, outputs: int) -> None:
        raise NotImplementedError

    def observe(self, inputs: Tensor, labels: Tensor, taps: Iterable[str] = ()) -> ForwardRecord:
        """Run the network."""
        raise NotImplementedError

    def stack_labels(self, data_samples: Any) -> Tensor:
        raise NotImplementedError

    def cross_entropy(self, record: ForwardRecord) -> Tensor:
        """The negative log-likelihood of the labels."""
        raise NotImplementedError

    def set_up(
        self,
        pretrained: str | None,
        own_taps: Mapping[str, Tap],
        taps: Mapping[str, Mapping[str, Any]] | None,
    ) -> None:
        if not isinstance(pretrained, str | None):
            raise TypeError(f"pretrained must be a name, a file or None, not {pretrained!r}")
        self.pretrained = pretrained
        self.continual_losses = nn.ModuleDict()
        self.taps = {**own_taps, **{name: Tap(**tap) for name, tap in (taps or {}).items()}}

    def init_weights(self) -> None:
        loads_itself = "Pretrained" in str(getattr(self.backbone, "init_cfg", None))
        with loading_by_itself(self.backbone) if loads_itself else nullcontext():
            super().init_weights()
        if self.pretrained:
            load_pretrained(self.backbone, self.pretrained)

    @property
    def network(self) -> nn.ModuleDict:
        """The parts that predict, under their usual state-dict keys."""
        others = ("continual_losses", "data_preprocessor")
        return nn.ModuleDict({n: part for n, part in self.named_children() if n not in others})

    @property
    def shared_network(self) -> nn.Module:
        """The parts that every task relies on, which penalties on the weights hold."""
        return self.network

    @property
    def losses(self) -> dict[str, ContinualLoss]:
        return {n: m for n, m in self.continual_losses.items() if isinstance(m, ContinualLoss)}

    @property
    def active_losses(self) -> dict[str, ContinualLoss]:
        is_later = self.task.number > 1
        return {n: loss for n, loss in self.losses.items() if is_later or loss.joins_first_task}

    @property
    def active_taps(self) -> set[str]:
        return {tap for loss in self.active_losses.values() for tap in loss.taps}

    @property
    def is_task_loss_replaced(self) -> bool:
        return any(loss.replaces_task_loss for loss in self.active_losses.values())

    @property
    def needs_teacher(self) -> bool:
        return any(loss.needs_teacher for loss in self.losses.values())

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def use_losses(self, losses: Mapping[str, ContinualLoss]) -> None:
        for name, loss in losses.items():
            if not isinstance(loss, ContinualLoss):
                raise TypeError(f"{name} is a {type(loss).__name__}, not a ContinualLoss")
            if not isinstance(self, loss.works_on):
                raise TypeError(f"{name} works only on a {loss.works_on.__name__}")
            loss.adapt_network(self)
            for tap in (*loss.taps, *loss.scoring_taps):
                if tap not in self.taps:
                    raise ValueError(f"{name} needs the feature {tap}. Name it in model.taps.")
                try:
                    self.taps[tap].find(self)
                except (AttributeError, IndexError) as error:
                    raise ValueError(
                        f"{name} needs the feature {tap}, but the network has no "
                        f"{self.taps[tap].module}. Correct model.taps.{tap}."
                    ) from error
        self.continual_losses = nn.ModuleDict(losses)

    def begin_task(self, task: Task) -> None:
        self.task = task
        if self.needs_teacher and task.number > 1:
            self.teacher = Teacher(self)
        self.resize_classifier(len(task.classes))
        for loss in self.losses.values():
            loss.begin_task(self, task)
        replacing = [name for name, loss in self.active_losses.items() if loss.replaces_task_loss]
        if len(replacing) > 1:
            raise UserError(
                f"{' and '.join(replacing)} each replace the task's loss, which would then count "
                "twice. Keep one of them; VDFDLoss stands back with unbiased=False."
            )
        self.to(self.device)

    def stages(self) -> Iterable[Stage]:
        """Those of the one loss that has any."""
        stages = {n: found for n, loss in self.losses.items() if (found := loss.stages(self))}
        if len(stages) > 1:
            raise UserError(
                f"The continual losses {' and '.join(stages)} each define the stages of a task, "
                "and only one can. Remove the others."
            )
        return next(iter(stages.values()), [Stage()])

    def end_task(self) -> None:
        self.teacher = None
        for loss in self.losses.values():
            loss.end_task()

    def train(self, mode: bool = True) -> "ContinualModel":
        super().train(mode)
        if self.freeze_norm:
            for layer in self.modules():
                if isinstance(layer, _BatchNorm):
                    layer.eval()
        return self

    @contextmanager
    def frozen_parts(self) -> Iterator[None]:
        """Only for the iterations, since later tasks need the passes' gradients of all weights."""
        frozen = [p for p in self.backbone.parameters() if p.requires_grad and self.freeze_backbone]
        for parameter in frozen:
            parameter.requires_grad_(False)
        try:
            yield
        finally:
            for parameter in frozen:
                parameter.requires_grad_(True)

    def stored_bytes(self) -> int:
        """What the method holds beside the network while it learns the next task."""
        held = [loss.memory() for loss in self.losses.values()]
        held += [self.network.state_dict()] if self.needs_teacher else []
        return sum(leaf.nbytes for leaf in tree_leaves(held) if isinstance(leaf, Tensor))

    def run_backbone(self, inputs: Tensor) -> Sequence[Tensor]:
        """Only training is compiled, since scoring and the passes would each need a graph more."""
        inputs = inputs.contiguous(memory_format=self.memory_format)
        if not (self.compiles and self.training) or any(
            self.taps[tap].module.startswith("backbone") for tap in self.active_taps
        ):
            return self.backbone(inputs)
        return _compiled_call()(self.backbone, inputs)

    def autocast(self) -> torch.autocast:
        mixed = self.compute_dtype != torch.float32
        return torch.autocast(self.device.type, self.compute_dtype if mixed else None, mixed)

    @contextmanager
    def unscaled_precision(self) -> Iterator[None]:
        """For gradients taken outside the optimizer, which float16 would need scaled."""
        usual = self.compute_dtype
        self.compute_dtype = torch.float32 if usual == torch.float16 else usual
        try:
            yield
        finally:
            self.compute_dtype = usual

    def plain_copy(self) -> "ContinualModel":
        """A copy of the network, without the losses and the teacher."""
        left_out = {id(self.continual_losses): nn.ModuleDict(), id(self.teacher): None}
        plain = copy.deepcopy(self, left_out)
        plain.compiles = False
        return plain

    def _dump_init_info(self) -> None:
        """mmengine would log three lines for every parameter."""

    def parse_losses(self, losses: dict[str, Any]) -> tuple[Tensor, dict[str, Tensor]]:
        """mmengine's would also match "loss" in the name of a term's owner."""
        objective = select_objective_terms(losses)
        _, log_values = super().parse_losses(losses)
        total: Any = sum(log_values[key] for key in objective)
        return total, log_values | {"loss": total}

    def continual_terms(self, record: ForwardRecord) -> dict[str, Tensor]:
        terms = {
            f"{name}.{term}": value
            for name, loss in self.active_losses.items()
            for term, value in loss(record).items()
        }
        select_objective_terms(terms)  # DDP hides the terms' graphs from `parse_losses`.
        return terms


@cache
def _compiled_call() -> Any:
    """The backbone is the same in every task, so one graph serves them all."""
    compiled = torch.compile(lambda backbone, inputs: backbone(inputs))
    torch._dynamo.config.suppress_errors = True  # Without a compiler it runs as it is.
    return compiled


@torch.no_grad()
def copy_rows[Layer: nn.Module](old: nn.Module, new: Layer) -> Layer:
    """Give a resized classifier the rows that it had. New ones keep torch's initialisation."""
    new.to(next(old.parameters()))
    for value, known in zip(new.parameters(), old.parameters(), strict=True):
        value[: len(known)] = known[: len(value)]
    return new
