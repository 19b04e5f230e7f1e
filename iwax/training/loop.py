"""The training loop: the same code for one process or many."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iwax._utils import progress
from iwax.metrics.curve import Curve
from iwax.nn.devices import usable_device
from iwax.training.checkpoints import checkpoint_file, read_checkpoint, write_checkpoint
from iwax.training.clips import TrainingSet
from iwax.training.objectives import DETECTION, Objective
from iwax.training.processes import Processes


def train(
    make_model: Callable[[], nn.Module],
    data: TrainingSet,
    settings: Any,
    device: torch.device,
    objective: Objective = DETECTION,
) -> tuple[Any, pd.DataFrame]:
    """Return the model at its best epoch, and the history. ``settings`` are resolved.

    The model maps windows to one output for each class. Parameters under ``backend`` may have
    their own rate. Under a launcher, each process takes its own GPU, whatever ``device`` is.
    """
    processes = Processes()
    if processes.count > 1:
        device = usable_device("auto")
    # NCCL sends Python objects through the current GPU.
    on_device = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
    with on_device, torch.inference_mode(False), torch.enable_grad():
        with _seeded(device, settings.random_state):
            model = make_model().to(device)
        history = _Run(processes, model, data, settings, device, objective).train_remaining_epochs()
    return model.eval(), history


class _Run:
    def __init__(
        self,
        processes: Processes,
        model: nn.Module,
        data: TrainingSet,
        settings: Any,
        device: torch.device,
        objective: Objective,
    ) -> None:
        self.processes, self.model, self.data = processes, model, data
        self.settings, self.device, self.objective = settings, device, objective
        self.batch_size = min(settings.batch_size, len(data.train.targets))
        self.n_steps = len(data.train.targets) // self.batch_size
        self.n_parts = processes.count * settings.accumulation_steps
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
        groups: list[dict[str, list[nn.Parameter]]] = [{"params": []}, {"params": []}]
        for name, parameter in self.learning.items():
            groups[1 if name.startswith("backend.") else 0]["params"].append(parameter)
        self.optimizer = torch.optim.Adam(groups, weight_decay=settings.weight_decay, fused=True)
        self.parallel_model = processes.parallelize(model, device)

    def train_remaining_epochs(self) -> pd.DataFrame:
        """Resume from the checkpoint if there is one, and leave the model at its best epoch."""
        is_main, file = self.processes.rank == 0, None
        if is_main:
            file = checkpoint_file(self.model, self.data, self.settings, self.processes.count)
        saved = self.processes.value_of_first(read_checkpoint(file))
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
        """Yield each update's loss.

        The order, crops, augmentation and dropout are seeded by ``(random_state, epoch)``, so a
        resumed run draws what an unbroken one would.
        """
        clips, settings, processes = self.data.train, self.settings, self.processes
        seed = [settings.random_state, epoch + 1]
        order = np.random.default_rng(seed).permutation(len(clips.targets))
        batches = order[: self.n_steps * self.batch_size].reshape(self.n_steps, -1)
        # For each batch, the micro-batches that this process takes: one for each accumulation step.
        shares = [
            np.array_split(batch, self.n_parts)[processes.rank :: processes.count]
            for batch in batches
        ]
        plan = [rows for micro_batches in shares for rows in micro_batches]
        windows = clips.batches(plan, [*seed, 1], settings.augment)

        self.parallel_model.train()
        with _seeded(self.device, *seed, processes.rank):
            for step, (batch, micro_batches) in enumerate(zip(batches, shares, strict=True)):
                elapsed_fraction = (epoch * self.n_steps + step) / (settings.epochs * self.n_steps)
                self._set_rates(elapsed_fraction)
                self.optimizer.zero_grad()
                # Gradients are averaged over processes, and this makes that the batch's own mean.
                scale = processes.count / self.data.target_weights[clips.targets[batch]].sum()
                total = torch.zeros((), device=self.device)
                for rows in micro_batches:
                    is_last = rows is micro_batches[-1]
                    with nullcontext() if is_last else processes.accumulating(self.parallel_model):
                        logits = self._logits(self.parallel_model, next(windows))
                        targets = clips.targets[rows]
                        loss = scale * self._summed_loss(logits, targets, elapsed_fraction)
                        loss.backward()
                    total += loss.detach()
                mean_loss = processes.mean(total)
                self._check_finite(mean_loss, "training", epoch)
                self.optimizer.step()
                yield mean_loss

    @torch.no_grad()
    def _validate(self, epoch: int) -> dict[str, float]:
        for buffer in self.model.buffers():  # each process has kept batch statistics of its own
            self.processes.copy_from_first(buffer)
        self.model.eval()
        clips, processes = self.data.validation, self.processes
        rows = np.arange(len(clips.targets))
        share = np.array_split(rows, processes.count)[processes.rank]
        size = max(1, self.batch_size // self.n_parts)
        plan = np.split(share, range(size, len(share), size))
        windows = clips.batches(plan) if len(share) else []
        outputs = [self._logits(self.model, part).cpu() for part in windows]
        logits = torch.cat([part for parts in processes.gather(outputs) for part in parts])
        loss = self._summed_loss(logits.to(self.device), clips.targets, elapsed_fraction=0).item()
        loss /= float(self.data.target_weights[clips.targets].sum())
        self._check_finite(loss, "validation", epoch)
        curve = Curve(self.objective.trials(logits.numpy(), clips.targets))
        return {"val_loss": loss, "val_eer": curve.equal_error(warn=False).rate}

    def _logits(self, model: nn.Module, windows: Tensor) -> Tensor:
        windows = self.data.train.audio.apply_filters(windows.to(self.device))
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed):
            return model(windows).float()

    def _summed_loss(self, outputs: Tensor, targets: np.ndarray, elapsed_fraction: float) -> Tensor:
        on_device = torch.as_tensor(targets, device=self.device)
        logits = self.objective.logits(outputs, on_device, elapsed_fraction)
        return F.cross_entropy(logits, on_device, self.target_weights, reduction="sum")

    def _set_rates(self, elapsed_fraction: float) -> None:
        floor = self.settings.final_rate_ratio
        factor = floor + (1 - floor) * (1 + math.cos(math.pi * elapsed_fraction)) / 2
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = float(factor * peak)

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
