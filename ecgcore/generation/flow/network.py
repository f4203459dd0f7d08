"""Flow matching from noise to latent vectors: the probability path, the network and the solvers (Lipman et al. 2023).

The path is ``cos(angle) * noise + sin(angle) * data`` for angles from 0 to pi / 2. Standard normal data has zero mean
velocity on it, so the network learns only the deviation from a Gaussian.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from ecgcore.core.array_types import FloatArray

type VelocityField = Callable[[Tensor, float], Tensor]
"""The velocity per radian at a state and at a time from 0 (noise) to 1 (data)."""

_TIME_FREQUENCY_COUNT = 16
# The prefix of each submodule's keys in a checkpoint.
_STORED_PREFIXES = {
    "state_projection": "network.point",
    "condition_projection": "network.condition",
    "time_projection": "network.time",
    "blocks": "network.blocks",
    "output_projection": "network.out",
    "gates": "network.gates",
    "skip_scale": "network.own_scale",
}


def compute_angles(time: Tensor | float, latent_weights: Tensor) -> Tensor:
    """Return each dimension's angle on the path. A dimension with a larger weight is generated earlier."""
    angle = torch.as_tensor(time, device=latent_weights.device) * torch.pi / 2
    return torch.atan2(latent_weights * angle.sin(), angle.cos())


def interpolate_path(noise: Tensor, data: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    """Return the state and the velocity at `angles` on the path from `noise` to `data`."""
    cos = angles.cos()
    sin = angles.sin()
    return cos * noise + sin * data, cos * data - sin * noise


def _to_stored_key(state_key: str) -> str:
    submodule, _, parameter = state_key.partition(".")
    return f"{_STORED_PREFIXES[submodule]}.{parameter}"


class _Linear(nn.Linear):
    """A linear layer that infers through oneDNN on the CPU. On AMD processors, MKL takes twice as long."""

    def forward(self, input: Tensor) -> Tensor:
        has_onednn = input.is_cpu and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        if has_onednn and torch.is_inference_mode_enabled():
            return super().forward(input.to_mkldnn()).to_dense()
        return super().forward(input)


class FlowNetwork(nn.Module):
    """A residual MLP that predicts the velocity, with `depth` blocks of `width` units."""

    def __init__(self, latent_size: int, condition_size: int, width: int, depth: int) -> None:
        super().__init__()
        self.state_projection = _Linear(latent_size, width)
        self.condition_projection = _Linear(condition_size, width)
        self.time_projection = _Linear(2 * _TIME_FREQUENCY_COUNT, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), _Linear(width, width), nn.SiLU(), _Linear(width, width))
            for _ in range(depth)
        )
        self.output_projection = _Linear(width, latent_size)
        self.gates = _Linear(2 * _TIME_FREQUENCY_COUNT, 2 * latent_size)
        self.skip_scale = _Linear(width, latent_size)

    def forward(self, state: Tensor, time: Tensor, conditions: Tensor) -> Tensor:
        """Return the velocity at `state`, of shape (n, latent_size). `time` has shape (n, 1) or (1, 1)."""
        frequencies = torch.arange(1, _TIME_FREQUENCY_COUNT + 1, device=state.device)
        phases = time * frequencies
        time_embedding = torch.cat([phases.sin(), phases.cos()], 1) / frequencies.repeat(2).sqrt()
        input_gate, output_gate = (1 + self.gates(time_embedding)).chunk(2, 1)
        hidden = (
            self.state_projection(state * input_gate)
            + self.condition_projection(conditions)
            + self.time_projection(time_embedding)
        )
        for block in self.blocks:
            hidden = hidden + block(hidden)
        # The variance of each dimension depends on the others. A multiplicative skip connection expresses that.
        velocity: Tensor = (self.output_projection(hidden) + state * self.skip_scale(hidden)) * output_gate
        return velocity

    def to_arrays(self) -> dict[str, FloatArray]:
        """Return the parameters under their keys in a checkpoint."""
        return {_to_stored_key(key): tensor.cpu().numpy() for key, tensor in self.state_dict().items()}

    def load_arrays(self, arrays: Mapping[str, FloatArray]) -> None:
        """Load the output of `to_arrays`. Raise `KeyError` for a missing or an unexpected ``network.`` key."""
        state_keys = {_to_stored_key(key): key for key in self.state_dict()}
        stored_keys = {*state_keys, *(key for key in arrays if key.startswith("network."))}
        self.load_state_dict({state_keys[key]: torch.from_numpy(arrays[key]) for key in stored_keys})


def solve_flow(
    field: VelocityField,
    start: Tensor,
    latent_weights: Tensor,
    steps: int,
    solver: str,
    eta: float = 0,
    langevin_noise: Tensor | None = None,
) -> Tensor:
    """Integrate `field` from time 0 to 1.

    Parameters
    ----------
    field : callable
        Returns the velocity at a state and a time.
    start : Tensor of shape (n, latent_size)
        The initial noise.
    latent_weights : Tensor of shape (latent_size,)
        As in `compute_angles`.
    steps : int
        The number of steps.
    solver : {"euler", "midpoint"}
        One or two evaluations of `field` per step.
    eta : float, default 0
        The total strength of the Langevin steps; 0 solves the ODE.
    langevin_noise : Tensor of shape (n, steps, latent_size), optional
        Standard normal noise, required if `eta` is positive.
    """
    state = start
    for step in range(steps):
        start_angles = compute_angles(step / steps, latent_weights)
        velocity = field(state, step / steps)
        if eta and langevin_noise is not None:
            step_size = eta / steps
            predicted_noise = start_angles.cos() * state - start_angles.sin() * velocity
            fresh_noise = (2 * step_size - step_size**2) ** 0.5 * langevin_noise[:, step]
            state = state + start_angles.cos() * (fresh_noise - step_size * predicted_noise)
        if solver == "midpoint":
            mid_time = (step + 0.5) / steps
            velocity = field(state + (compute_angles(mid_time, latent_weights) - start_angles) * velocity, mid_time)
        state = state + (compute_angles((step + 1) / steps, latent_weights) - start_angles) * velocity
    return state
