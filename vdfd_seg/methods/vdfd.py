"""VDFD: a hook compresses each task's gradients, and a loss distils from them on later tasks."""

from dataclasses import replace
from typing import Any, Literal, get_args

from mmengine.runner import Runner
from mmseg.registry import HOOKS, MODELS
from torch import Tensor
from torch.optim import SGD, Optimizer

from ..core import (
    Distillation,
    Drift,
    LinearForm,
    PrecisionGCN,
    SharedParameter,
    TaskMemory,
    compress,
    shared_parameters,
)
from ..errors import DivergenceError, require_flag, require_whole
from ..models import ContinualClassifier, ContinualLoss, ContinualModel, ForwardRecord, MethodHook
from ..scenarios import UNNAMED, Task
from .gradient_pass import mean_gradients
from .outputs import ClassifierOutputs, Outputs, SegmentorOutputs
from .terms import checked_weight, start_from_background, start_from_the_mean


@HOOKS.register_module()
class GradientCompressionHook(MethodHook):
    """At a task's end, gives VDFDLoss the top `rank` singular triplets of the mean gradients.

    `noise` is the level s of the privacy noise that is added to them first, and `samples` the
    number of images behind each output's mean.
    """

    def __init__(self, rank: int = 1, noise: float = 0, samples: int | None = None) -> None:
        require_whole("rank", rank, least=1)
        if samples is not None:
            require_whole("samples", samples, least=1)
        self.rank, self.samples = rank, samples
        self.noise = checked_weight("noise", noise)

    def after_train(self, runner: Runner) -> None:
        for loss in self.losses:
            loss.memories.append(self._remember(runner, loss))
            runner.logger.info(
                f"VDFD memory: {loss.memories[-1].nbytes / 1e3:,.0f} kB for this task, "
                f"{sum(memory.nbytes for memory in loss.memories) / 1e3:,.0f} kB in all"
            )

    def _remember(self, runner: Runner, loss: "VDFDLoss") -> TaskMemory:
        model, outputs = runner.model.eval(), loss.outputs_of(runner.model)
        weight_nodes = outputs.nodes  # The pass replaces them by mean features, which get no noise.
        with model.unscaled_precision():
            mean = mean_gradients(runner, outputs, loss.shared, self.samples, self.noise)
        try:
            nodes = weight_nodes if self.noise else outputs.nodes
            return compress(mean, loss.shared, nodes=nodes, rank=self.rank)
        except FloatingPointError as error:
            raise DivergenceError(f"After task {model.task.number}, {error}") from error


@MODELS.register_module()
class VDFDLoss(ContinualLoss):
    """docs/method.md explains the settings."""

    needs_hook = GradientCompressionHook
    applies_head_weights = True

    def __init__(
        self,
        *,
        weight: float = 10.0,
        target: Literal["decoder_features", "logits"] = "decoder_features",
        linear: LinearForm = "averaged",
        gcn: Literal["residual", "narrow"] = "residual",
        gcn_lr: float = 1e-3,
        gcn_weight_decay: float | None = None,
        gcn_max_grad_norm: float | None = 10.0,
        envelope: bool | None = None,
        envelope_interval: int | None = None,
        unbiased: bool = True,
        hold_classifier: bool = True,
    ) -> None:
        super().__init__()
        if target not in ("decoder_features", "logits"):
            raise ValueError(f"target must be 'decoder_features' or 'logits', not {target!r}")
        if linear not in get_args(LinearForm):
            raise ValueError(f"linear must be 'averaged' or 'per_row', not {linear!r}")
        if gcn not in ("residual", "narrow"):
            raise ValueError(f"gcn must be 'residual' or 'narrow', not {gcn!r}")
        if envelope not in (None, True, False):
            raise ValueError(f"envelope must be True, False or None, not {envelope!r}")
        if envelope_interval is not None:
            require_whole("envelope_interval", envelope_interval, least=1)
        require_flag("unbiased", unbiased)
        require_flag("hold_classifier", hold_classifier)
        # Unclipped, SGD throws the GCN to where P has rank one and its gradient vanishes.
        group = dict(lr=gcn_lr, weight_decay=gcn_weight_decay, max_grad_norm=gcn_max_grad_norm)
        self._gcn_settings = {
            name: checked_weight(f"gcn_{name}", value)
            for name, value in group.items()
            if value is not None
        }
        self.weight = checked_weight("weight", weight)
        self.target = target
        self.linear = linear
        self.gcn = gcn
        self.envelope = envelope
        self.envelope_interval = envelope_interval
        self.unbiased = unbiased
        self.hold_classifier = hold_classifier
        self.memories: list[TaskMemory] = []
        self.shared: dict[str, SharedParameter] = {}
        self.distillation: Distillation | None = None

    def begin_task(self, model: ContinualModel, task: Task) -> None:
        self.shared = shared_parameters(model.shared_network, linear=self.linear)
        if not self.hold_classifier:
            free = set(model.classifier.parameters())
            self.shared = {name: one for name, one in self.shared.items() if one.value not in free}
        has_background = not isinstance(model, ContinualClassifier)
        self.replaces_task_loss = self.unbiased and has_background and task.adds_classes
        if self.replaces_task_loss and task.unlabelled == UNNAMED:
            start_from_the_mean(model.classifier, task)
        elif self.replaces_task_loss:
            before = Drift(self.memories, self.shared)().detach()
            start_from_background(model.classifier, task, model.iteration_count)
            self._forgive(Drift(self.memories, self.shared)().detach() - before)
        if self.memories:
            width = self.memories[0].nodes.shape[1]
            is_residual = self.gcn == "residual"
            widths = (width, width) if is_residual else (width // 16, width // 8)
            gcn = PrecisionGCN(width, *widths, residual=is_residual)
            self.distillation = Distillation(self.memories, self.shared, gcn, weight=self.weight)

    def outputs_of(self, model: ContinualModel) -> Outputs:
        if isinstance(model, ContinualClassifier):
            return ClassifierOutputs(model)
        return SegmentorOutputs(model, by_class=self.target == "decoder_features")

    def _forgive(self, drift: Tensor) -> None:
        """Move the anchors along with a change of the weights that is meant."""
        self.memories = [
            replace(memory, offset=memory.offset + moved[: len(memory.offset)])
            for memory, moved in zip(self.memories, drift.cpu(), strict=True)
        ]

    def join_optimizer(self, optimizer: Optimizer) -> None:
        if self.distillation is None:
            return
        if isinstance(optimizer, SGD) if self.envelope is None else self.envelope:
            held = {shared.value for shared in self.shared.values()}
            groups = [g for g in optimizer.param_groups if not held.isdisjoint(g["params"])]
            step_size = max(group["lr"] for group in groups)
            self.distillation.use_envelope(step_size, interval=self.envelope_interval)
        optimizer.add_param_group({"params": list(self.parameters()), **self._gcn_settings})

    def forward(self, record: ForwardRecord) -> dict[str, Tensor]:
        terms = {}
        if self.replaces_task_loss:
            terms["loss_ce"] = record.unbiased_cross_entropy()
        if self.distillation is not None:
            drift, log_det = self.distillation()
            terms |= {"loss_drift": drift.float(), "loss_log_det": log_det.float()}
        return terms

    def end_task(self) -> None:
        self.distillation = None

    def memory(self) -> list[dict[str, Any]]:
        return [vars(memory) for memory in self.memories]

    def load_memory(self, stored: list[dict[str, Any]]) -> None:
        self.memories = [TaskMemory(**fields) for fields in stored]
