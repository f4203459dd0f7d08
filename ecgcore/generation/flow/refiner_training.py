"""Adversarial training of the refiner, with an R1 penalty (Mescheder et al. 2018). The constants are empirical."""

import copy
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecgcore.core.array_types import FloatArray
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.generation.flow.noise_model import LEAD_COUNT, compute_dct, invert_dct
from ecgcore.generation.flow.refiner import (
    NEGATIVE_SLOPE,
    Refiner,
    build_convolution,
    build_refiner_input,
    compress_amplitude,
    compute_roll_off,
    compute_slopes,
    stack_channels,
)
from ecgcore.models.devices import use_deterministic_cudnn
from ecgcore.models.layers import build_with_seed, initialize_weights
from ecgcore.models.training import is_valid_state, save_state, use_mixed_precision

_BATCH_SIZE = 48
_CROP_LENGTH = 256
# The refiner sees this many further samples on each side of a crop.
_CONTEXT_LENGTH = 32
_REFINER_LEARNING_RATE = 2e-4
_CRITIC_LEARNING_RATE = 1.5e-3
_ADAM_BETAS = (0.0, 0.99)
_CRITIC_WEIGHT_DECAY = 0.1
_WARM_UP_STEP_COUNT = 100
_MIN_LEARNING_RATE_FRACTION = 0.05
# Without the two penalties, the refiner defeats the critic with large artifacts that a new network detects at once.
_R1_WEIGHT = 8
_R1_INTERVAL = 8
_CORRECTION_PENALTY_PER_MV2 = 20
_MAX_ABS_LOGIT = 8
_AVERAGING_RATE = 0.005
_STEPS_PER_STATE = 250
_CRITIC_WIDTHS = (48, 48, 72, 96, 96, 96)
_CRITIC_HEAD_WIDTH = 128
# Scales the default initialization to keep the variance of activations without normalization layers.
_CRITIC_WEIGHT_SCALE = 1.9


class _Critic(nn.Module):
    """A convolutional classifier of real against generated crops, without normalization across a batch."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = build_convolution(2 * LEAD_COUNT, _CRITIC_WIDTHS[0], 7, 2)
        self.layers = nn.ModuleList(
            build_convolution(*widths, 5, 2 if index else 1) for index, widths in enumerate(pairwise(_CRITIC_WIDTHS))
        )
        self.head = nn.Sequential(
            nn.Linear(sum(_CRITIC_WIDTHS[1:]), _CRITIC_HEAD_WIDTH),
            nn.LeakyReLU(NEGATIVE_SLOPE),
            nn.Linear(_CRITIC_HEAD_WIDTH, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        hidden = nn.functional.leaky_relu(self.stem(features), NEGATIVE_SLOPE)
        means = []
        for layer in self.layers:
            hidden = nn.functional.leaky_relu(layer(hidden), NEGATIVE_SLOPE)
            means.append(hidden.mean((2, 3)))
        logits: Tensor = self.head(torch.cat(means, 1))
        return logits[:, 0].float()


def _compute_critic_features(signals: Tensor) -> Tensor:
    return compress_amplitude(stack_channels(5 * signals, 40 * compute_slopes(signals)))


def _sample_crops(signals: FloatArray, length: int, rng: np.random.Generator) -> FloatArray:
    windows = np.lib.stride_tricks.sliding_window_view(signals, length, -1)
    rows = rng.integers(len(signals), size=_BATCH_SIZE)
    return np.asarray(windows[rows, ..., rng.integers(windows.shape[-2], size=_BATCH_SIZE), :])


class _AdversarialTrainer:
    """The refiner, its moving average, the critic and their optimizer."""

    def __init__(self, average: Refiner, seed: int) -> None:
        self.device = next(average.parameters()).device
        initialize_weights(average, seed).initialize_head()
        self.average = average
        self.refiner = copy.deepcopy(average)
        self.critic = build_with_seed(_Critic, seed).to(self.device).to(memory_format=torch.channels_last)
        for parameter in [*self.critic.stem.parameters(), *self.critic.layers.parameters()]:
            parameter.data *= _CRITIC_WEIGHT_SCALE
        groups = [
            {"params": self.refiner.parameters(), "weight_decay": 0},
            {"params": self.critic.parameters(), "weight_decay": _CRITIC_WEIGHT_DECAY},
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=_ADAM_BETAS, fused=True)
        length = _CROP_LENGTH + 2 * _CONTEXT_LENGTH
        roll_off = invert_dct(compute_dct(np.eye(length, dtype=np.float32)) * compute_roll_off(length), length)
        self.crop_matrix = torch.tensor(roll_off[:, _CONTEXT_LENGTH:-_CONTEXT_LENGTH], device=self.device)

    @property
    def components(self) -> dict[str, Any]:
        return {"average": self.average, "refiner": self.refiner, "critic": self.critic, "optimizer": self.optimizer}

    def set_learning_rates(self, step: int, step_count: int) -> None:
        """Warm up the critic before the refiner starts, and decay both in the second half."""
        fraction = min(
            1, 2 * (step + 1) / _WARM_UP_STEP_COUNT, 2 * (1 - step / step_count) + _MIN_LEARNING_RATE_FRACTION
        )
        refiner_group, critic_group = self.optimizer.param_groups
        refiner_group["lr"] = _REFINER_LEARNING_RATE * fraction if step >= _WARM_UP_STEP_COUNT else 0
        critic_group["lr"] = _CRITIC_LEARNING_RATE * fraction

    def _compute_r1_penalty(self, real: Tensor) -> Tensor:
        features = _compute_critic_features(real).requires_grad_()
        with use_mixed_precision(self.device):
            logits = self.critic(features)
        (gradient,) = torch.autograd.grad(logits.sum(), features, create_graph=True)
        return _R1_INTERVAL * _R1_WEIGHT / 2 * gradient.square().sum() / len(real)

    def run_step(self, real: Tensor, inputs: Tensor, *, has_r1_penalty: bool) -> None:
        with use_mixed_precision(self.device):
            correction, _ = self.refiner(inputs, torch.ones(1, device=self.device))
        noise, _, beats, _ = inputs.unbind(1)
        generated = (beats + noise + correction) @ self.crop_matrix
        with use_mixed_precision(self.device):
            real_logits, generated_logits = self.critic(_compute_critic_features(torch.cat([real, generated]))).chunk(2)
        # This factor turns the gradient of softplus(logit), the critic's loss, into that of softplus(-logit), the
        # refiner's, so one backward pass trains both.
        factors = -torch.exp(-generated_logits.detach().clamp(-_MAX_ABS_LOGIT, _MAX_ABS_LOGIT))
        generated.register_hook(lambda gradient: gradient * factors[:, None, None])
        loss = nn.functional.softplus(-real_logits).mean() + nn.functional.softplus(generated_logits).mean()
        loss = loss + _CORRECTION_PENALTY_PER_MV2 * correction.square().mean()
        if has_r1_penalty:
            loss = loss + self._compute_r1_penalty(real)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        for average, current in zip(self.average.parameters(), self.refiner.parameters(), strict=True):
            average.data.lerp_(current.data, _AVERAGING_RATE)


def fit_refiner(
    refiner: Refiner,
    real: FloatArray,
    parts: FloatArray,
    step_count: int,
    seed: int,
    state_path: Path | None = None,
    progress: Progress = ignore_progress,
) -> None:
    """Train `refiner` in place, from new weights.

    Parameters
    ----------
    refiner : Refiner
        Receives the moving average of the trained weights.
    real : ndarray of shape (n_real, 8, n_samples)
        Centered ECGs at 100 Hz, in mV.
    parts : ndarray of shape (n_generated, 2, 8, n_samples)
        The centered beat train and noise of generated ECGs.
    step_count : int
        The number of batches.
    seed : int
        Seed of the initial weights and the batches.
    state_path : Path, optional
        Where the state is saved, so that an interrupted run resumes to the same result.
    progress : callable, optional
        Called with the completed fraction and a message.
    """
    trainer = _AdversarialTrainer(refiner, seed)
    first_step = 0
    if state_path and is_valid_state(state_path):
        state = torch.load(state_path, map_location=trainer.device, weights_only=True)
        first_step = state["step"]
        for name, component in trainer.components.items():
            component.load_state_dict(state[name])
    for step in range(first_step, step_count):
        progress(step / step_count, "Training the refiner")
        rng = np.random.default_rng([seed, step])
        coefficients = compute_dct(_sample_crops(parts, _CROP_LENGTH + 2 * _CONTEXT_LENGTH, rng))
        batch = (_sample_crops(real, _CROP_LENGTH, rng), build_refiner_input(coefficients[:, 0], coefficients[:, 1]))
        trainer.set_learning_rates(step, step_count)
        with use_deterministic_cudnn(trainer.device):
            trainer.run_step(
                *(torch.tensor(values, device=trainer.device) for values in batch),
                has_r1_penalty=step % _R1_INTERVAL == 0,
            )
        if state_path and (step + 1) % _STEPS_PER_STATE == 0:
            save_state(
                state_path, {"step": step + 1} | {name: item.state_dict() for name, item in trainer.components.items()}
            )
