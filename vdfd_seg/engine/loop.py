"""The training loop of one stage. It can start at any iteration, and on any number of processes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.dist import get_rank, get_world_size
from mmengine.hooks import EMAHook, Hook
from mmengine.model import MMDistributedDataParallel
from mmengine.runner import BaseLoop, Runner, set_random_seed
from torch import nn
from torch.utils.data import DataLoader

from ..datasets.loading import own_part_of_each_batch


class TaskLoop(BaseLoop):
    """Unlike mmengine's loops, it resumes without loading the past batches again.

    `dataloader` is the stage's whole stream. `runner.model` is never wrapped. The engine's hooks
    treat the stage as one epoch, and `custom_hooks` also get the events between its epochs.
    """

    custom_hooks: Sequence[Hook] = ()

    def __init__(
        self, runner: Runner, dataloader: DataLoader, max_iters: int, max_epochs: int
    ) -> None:
        super().__init__(runner, dataloader)
        self.max_iters, self.max_epochs = max_iters, max_epochs
        self.iter = self.epoch = 0
        self._epoch_length = len(dataloader) // max_epochs

    def run(self) -> nn.Module:
        self.runner.call_hook("before_train")
        self.runner.call_hook("before_train_epoch")  # A resumed run moves `iter` here.
        self.epoch = max(self.iter - 1, 0) // self._epoch_length
        if self.epoch and self.iter % self._epoch_length:  # It resumes within a later epoch.
            self._call_custom_hooks("before_train_epoch")
        if self.iter < self.max_iters:
            with self.runner.model.frozen_parts():
                self._train()
        self.runner.call_hook("after_train_epoch")
        for hook in self.custom_hooks:
            if isinstance(hook, EMAHook):  # The averaged weights are the result of the stage.
                hook.before_val_epoch(self.runner)
        self.runner.call_hook("after_train")
        return self.runner.model

    def _call_custom_hooks(self, event: str) -> None:
        for hook in self.custom_hooks:
            getattr(hook, event)(self.runner)

    def _train(self) -> None:
        runner = self.runner
        batches = own_part_of_each_batch(self.dataloader, first=self.iter)
        # The processes' gradients are averaged, and some may hold an image more than others.
        share = batches.batch_size / self.dataloader.batch_size
        runner.optim_wrapper.loss_weight = share * get_world_size()
        model = _shared(runner.model).train()
        for batch in batches:
            if self.iter == (self.epoch + 1) * self._epoch_length:
                self._call_custom_hooks("after_train_epoch")
                self.epoch += 1
                self._call_custom_hooks("before_train_epoch")
            # Dropout then does not depend on where the run was resumed.
            place = np.random.SeedSequence([runner.seed, self.iter, get_rank()])
            set_random_seed(int(place.generate_state(1)[0]))
            step = dict(batch_idx=self.iter, data_batch=batch)
            runner.call_hook("before_train_iter", **step)
            if not runner.model.training:  # A hook has evaluated something.
                model.train()
            outputs = model.train_step(batch, optim_wrapper=runner.optim_wrapper)
            runner.call_hook("after_train_iter", **step, outputs=outputs)
            self.iter += 1


def _shared(model: nn.Module) -> Any:
    if get_world_size() == 1:
        return model
    return MMDistributedDataParallel(
        model,
        device_ids=[torch.cuda.current_device()] if torch.cuda.is_available() else None,
        forward_sync_buffers=False,
        # Besides suiting any network, this fixes the order of the sums, as exact resuming needs.
        find_unused_parameters=True,
    )
