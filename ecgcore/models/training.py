"""The training loop of every network: AdamW on a one-cycle schedule, with early stopping and resuming."""

import copy
import io
import math
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecgcore.core.array_types import IntArray
from ecgcore.core.errors import InputError, check_range, wrap_library_errors
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.core.storage import write_file
from ecgcore.models.devices import use_deterministic_cudnn

type BatchLoss = Callable[[IntArray, np.random.Generator], Tensor]
"""The loss on the training rows with these indices; every random choice comes from the generator."""
# The one-cycle schedule needs a step in each of its phases.
_MIN_SCHEDULE_STEPS = 4


@dataclass(frozen=True)
class TrainingConfig:
    """The settings of `train_model`.

    Attributes
    ----------
    epochs, batch_size, weight_decay
    lr : float
        The peak learning rate.
    early_stopping_epochs : int
        Training stops after this many epochs without a lower validation loss, counted in the schedule's second half.
    seed : int
        Seeds the order of the batches and the RNG that `BatchLoss` receives.
    max_gradient_norm : float, optional
        The norm to which gradients are clipped.
    """

    epochs: int = 20
    lr: float = 1e-3
    batch_size: int = 64
    weight_decay: float = 1e-4
    early_stopping_epochs: int = 10
    seed: int = 0
    max_gradient_norm: float | None = None

    def __post_init__(self) -> None:
        check_range("epochs", self.epochs, 1, 100_000, whole=True)
        check_range("The learning rate lr", self.lr, 1e-8, 1)
        check_range("batch_size", self.batch_size, 1, 65_536, whole=True)
        check_range("seed", self.seed, 0, 2**63 - 1, whole=True)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def use_mixed_precision(device: torch.device) -> torch.autocast:
    """Return a context that computes in bfloat16 if `device` has instructions for it."""
    return torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device))


def is_valid_state(path: Path) -> bool:
    """Return whether `path` is a training state with valid checksums."""
    try:
        with wrap_library_errors("zip"), zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except InputError, OSError:
        return False


def save_state(path: Path, state: dict[str, Any]) -> None:
    """Write a training state atomically."""
    # torch.save reports a full disk as a RuntimeError with no errno, so it writes to memory.
    buffer = io.BytesIO()
    torch.save(state, buffer)
    write_file(path, buffer.getvalue())


def train_model(
    model: nn.Module,
    batch_loss: BatchLoss,
    n_rows: int,
    config: TrainingConfig,
    *,
    validation_loss: Callable[[], float] | None = None,
    state_path: Path | None = None,
    progress: Progress = ignore_progress,
) -> list[dict[str, float]]:
    """Train `model` in place, and return each epoch's losses.

    With `validation_loss`, the best epoch's weights are restored. With `state_path`, the state is saved after each
    epoch, and an interrupted run resumes from it to the same result.
    """
    device = next(model.parameters()).device
    batch_count = math.ceil(n_rows / config.batch_size)
    optimizer = torch.optim.AdamW(model.parameters(), config.lr, weight_decay=config.weight_decay, fused=True)
    step_count = max(config.epochs * batch_count, _MIN_SCHEDULE_STEPS)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, config.lr, total_steps=step_count)

    def run_epoch(epoch: int) -> float:
        rng = np.random.default_rng([config.seed, epoch])
        total_loss = torch.zeros((), device=device)
        model.train()
        for step, rows in enumerate(np.array_split(rng.permutation(n_rows), batch_count)):
            progress((epoch + step / batch_count) / config.epochs, f"Training, epoch {epoch + 1} of {config.epochs}")
            optimizer.zero_grad()
            with use_deterministic_cudnn(device):
                with use_mixed_precision(device):
                    loss = batch_loss(np.sort(rows), rng)
                loss.backward()  # type: ignore[no-untyped-call]
            if config.max_gradient_norm:
                nn.utils.clip_grad_norm_(model.parameters(), config.max_gradient_norm)
            optimizer.step()
            schedule.step()
            total_loss += loss.detach()
        model.eval()
        return total_loss.item() / batch_count

    components: dict[str, Any] = {"model": model, "optimizer": optimizer, "schedule": schedule}
    state: dict[str, Any] = {"history": [], "best": None, "best_loss": math.inf, "best_epoch": 0}
    if state_path and state_path.is_file():
        state = torch.load(state_path, map_location=device, weights_only=True)
        for name, component in components.items():
            component.load_state_dict(state[name])
    for epoch in range(len(state["history"]), config.epochs):
        if validation_loss and epoch - max(state["best_epoch"], config.epochs // 2) > config.early_stopping_epochs:
            break
        losses = {"epoch": epoch + 1, "train_loss": run_epoch(epoch)}
        if not math.isfinite(losses["train_loss"]):
            raise InputError(f"The loss is not finite in epoch {epoch + 1}; lower the learning rate lr (--lr).")
        if validation_loss:
            losses["val_loss"] = validation_loss()
            if losses["val_loss"] < state["best_loss"]:
                state.update(best=copy.deepcopy(model.state_dict()), best_loss=losses["val_loss"], best_epoch=epoch)
        state["history"].append(losses)
        if state_path:
            save_state(state_path, state | {name: component.state_dict() for name, component in components.items()})
    if state["best"] is not None:
        model.load_state_dict(state["best"])
    model.eval()
    return list(state["history"])
