"""The training loop, on Accelerate: the same code for one process or many."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import broadcast, broadcast_object_list, gather_object
from torch import Tensor, nn

from iwax._utils import progress
from iwax.metrics.curve import Curve
from iwax.training.checkpoints import checkpoint_file, read_checkpoint, write_checkpoint
from iwax.training.clips import TrainingSet
from iwax.training.objectives import DETECTION, Objective


def train(
    make_model: Callable[[], nn.Module],
    data: TrainingSet,
    settings: Any,
    device: torch.device,
    objective: Objective = DETECTION,
) -> tuple[Any, pd.DataFrame]:
    """Return the model at its best epoch, and the history. ``settings`` are resolved.

    The model maps windows to one output for each class. Parameters under ``backend`` may have
    their own rate.
    """
    # AASIST has parameters that no gradient reaches.
    unused = DistributedDataParallelKwargs(find_unused_parameters=True)
    accelerator = Accelerator(
        cpu=not torch.cuda.is_available(),  # unless told, it takes CPU processes for lone ones
        mixed_precision="no",  # its own is fixed for the whole process, so the loop autocasts
        device_placement=False,
        kwargs_handlers=[unused],
    )
    if accelerator.num_processes > 1:
        device = accelerator.device
    with torch.inference_mode(False), torch.enable_grad():
        with _seeded(device, settings.random_state):
            model = make_model().to(device)
        history = _Run(accelerator, model, data, settings, device, objective).to_the_end()
    return model.eval(), history


class _Run:
    def __init__(
        self,
        accelerator: Accelerator,
        model: nn.Module,
        data: TrainingSet,
        settings: Any,
        device: torch.device,
        objective: Objective,
    ) -> None:
        self.accelerator, self.model, self.data = accelerator, model, data
        self.settings, self.device, self.objective = settings, device, objective
        self.batch_size = min(settings.batch_size, len(data.train.targets))
        self.n_steps = len(data.train.targets) // self.batch_size
        self.n_parts = accelerator.num_processes * settings.accumulation_steps
        if self.batch_size < self.n_parts:
            raise ValueError(
                f"A batch of {self.batch_size} clips cannot be split into {self.n_parts} parts, "
                "one for each process and accumulation step. Raise batch_size."
            )
        self.target_weights = torch.tensor(data.target_weights, dtype=torch.float32, device=device)
        has_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        self.mixed = settings.precision == "bfloat16" or (
            settings.precision == "auto" and has_bfloat16
        )

        self.learning = {name: p for name, p in model.named_parameters() if p.requires_grad}
        backend_rate = getattr(settings, "backend_learning_rate", None)
        rates = (None, backend_rate)
        self.peak_rates = [settings.learning_rate if rate is None else rate for rate in rates]
        groups = [
            {
                "params": [
                    p for name, p in self.learning.items() if name.startswith("backend.") == own
                ]
            }
            for own in (False, True)
        ]
        self.optimizer = torch.optim.Adam(groups, weight_decay=settings.weight_decay, fused=True)
        self.parallel_model = accelerator.prepare_model(model)

    def to_the_end(self) -> pd.DataFrame:
        is_main, file = self.accelerator.is_main_process, None
        if is_main:
            file = checkpoint_file(
                self.model, self.data, self.settings, self.accelerator.num_processes
            )
        (saved,) = broadcast_object_list([read_checkpoint(file)])
        history, best = [], {}
        if saved:
            history, best = saved["history"], saved["best"]
            self.model.load_state_dict(saved["weights"], strict=False)
            self.optimizer.load_state_dict(saved["optimizer"])

        steps = {
            "total": self.settings.epochs * self.n_steps,
            "initial": len(history) * self.n_steps,
        }
        hidden = {} if is_main else {"disable": True}
        with progress(None, "Training", **steps, **hidden) as bar:
            for epoch in range(len(history), self.settings.epochs):
                losses = []
                for loss in self._train_epoch(epoch):
                    losses.append(loss)
                    bar.update()
                record = {"train_loss": float(np.mean(losses)), **self._validate(epoch)}
                bar.set_postfix(record, refresh=False)
                rate = self.optimizer.param_groups[0]["lr"]
                history.append({"epoch": epoch + 1, "learning_rate": rate, **record})
                weights = self._changing_weights()
                if _best_epoch(history) == epoch + 1:
                    best = weights
                if file:
                    state = {"history": history, "best": best, "weights": weights}
                    write_checkpoint(file, state | {"optimizer": self.optimizer.state_dict()})
        self.model.load_state_dict(best, strict=False)
        self.model.zero_grad()
        table = pd.DataFrame(history)
        return table.assign(selected=table["epoch"] == _best_epoch(history))

    def _train_epoch(self, epoch: int) -> Iterator[float]:
        """Yield each update's loss. All chance in an epoch follows from the seed and its number."""
        clips, settings, rank = self.data.train, self.settings, self.accelerator.process_index
        seed = [settings.random_state, epoch + 1]
        order = np.random.default_rng(seed).permutation(len(clips.targets))
        batches = order[: self.n_steps * self.batch_size].reshape(self.n_steps, -1)
        parts = [
            np.array_split(rows, self.n_parts)[rank :: self.accelerator.num_processes]
            for rows in batches
        ]
        plan = [rows for own in parts for rows in own]
        windows = clips.batches(plan, [*seed, 1], settings.augmentations)

        self.parallel_model.train()
        with _seeded(self.device, *seed, rank):
            for step, (batch, own) in enumerate(zip(batches, parts, strict=True)):
                done = (epoch * self.n_steps + step) / (settings.epochs * self.n_steps)
                self._set_rates(done)
                self.optimizer.zero_grad()
                # Gradients are averaged over processes, and this makes that the batch's own mean.
                scale = (
                    self.accelerator.num_processes
                    / self.data.target_weights[clips.targets[batch]].sum()
                )
                total = torch.zeros((), device=self.device)
                for rows, part in zip(own, islice(windows, len(own)), strict=True):
                    is_last = rows is own[-1]
                    with (
                        nullcontext() if is_last else self.accelerator.no_sync(self.parallel_model)
                    ):
                        logits = self._logits(self.parallel_model, part)
                        loss = scale * self._summed_loss(logits, clips.targets[rows], done)
                        loss.backward()
                    total += loss.detach()
                mean_loss = self.accelerator.reduce(total, "mean").item()
                self._check_finite(mean_loss, "training", epoch)
                self.optimizer.step()
                yield mean_loss

    @torch.no_grad()
    def _validate(self, epoch: int) -> dict[str, float]:
        for buffer in self.model.buffers():  # each process has kept batch statistics of its own
            broadcast(buffer)
        self.model.eval()
        clips, accelerator = self.data.validation, self.accelerator
        rows = np.arange(len(clips.targets))
        own = np.array_split(rows, accelerator.num_processes)[accelerator.process_index]
        size = max(1, self.batch_size // self.n_parts)
        windows = clips.batches(np.split(own, range(size, len(own), size))) if len(own) else []
        logits = torch.cat(
            gather_object([self._logits(self.model, part).cpu() for part in windows])
        )
        loss = self._summed_loss(logits.to(self.device), clips.targets, done=0).item()
        loss /= float(self.data.target_weights[clips.targets].sum())
        self._check_finite(loss, "validation", epoch)
        curve = Curve(self.objective.trials(logits.numpy(), clips.targets))
        return {"val_loss": loss, "val_eer": curve.equal_error(warn=False).rate}

    def _logits(self, model: nn.Module, windows: Tensor) -> Tensor:
        windows = self.data.train.audio.apply_filters(windows.to(self.device))
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed):
            return model(windows).float()

    def _summed_loss(self, outputs: Tensor, targets: np.ndarray, done: float) -> Tensor:
        on_device = torch.as_tensor(targets, device=self.device)
        logits = self.objective.logits(outputs, on_device, done)
        return F.cross_entropy(logits, on_device, self.target_weights, reduction="sum")

    def _set_rates(self, done: float) -> None:
        floor = self.settings.final_rate_ratio
        share = floor + (1 - floor) * (1 + math.cos(math.pi * done)) / 2
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = float(share * peak)

    def _changing_weights(self) -> dict[str, Tensor]:
        tensors = self.learning | dict(self.model.named_buffers())
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}

    def _check_finite(self, loss: float, kind: str, epoch: int) -> None:
        if not math.isfinite(loss):
            folder = self.settings.checkpoint_dir
            kept = f" Epoch {epoch} is kept in {folder}." if folder and epoch else ""
            raise FloatingPointError(
                f"The {kind} loss became {loss} in epoch {epoch + 1}. Lower learning_rate, or "
                f"check what augment returns.{kept}"
            )


def _best_epoch(history: list[dict[str, Any]]) -> int:
    return min(history, key=lambda record: (record["val_eer"], record["val_loss"]))["epoch"]


@contextmanager
def _seeded(device: torch.device, *seed: int) -> Iterator[None]:
    """Seed torch for a while, and leave the user's own stream of random numbers as it was."""
    number = int(np.random.SeedSequence(seed).generate_state(1)[0])
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(number)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(number)
        yield
