"""A convolutional network that corrects an assembled ECG below 50 Hz, by a few µV. The scales are empirical.

The network predicts an offset and three gains for each sample of each lead. The gains apply to the noise, to the beats
and to their fine detail, so the correction scales with the ECG. With zero weights, it changes nothing.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ecgcore.core.array_types import FloatArray
from ecgcore.generation.flow.decomposition import TRAINING_FS
from ecgcore.generation.flow.noise_model import LEAD_COUNT, compute_dct, invert_dct
from ecgcore.models.inference import run_batches

STORED_PREFIX = "refiner."
NEGATIVE_SLOPE = 0.2
_WIDTH = 48
_DILATIONS = (1, 2, 4, 8, 16, 1)
_STRIDE = 2
_INPUT_COUNT = 3
# The scales of the offset in mV, and of the gains of the fast noise, the beats and their detail.
_OUTPUT_SCALES = (0.01, 0.5, 0.05, 0.3)
_NOISE_GAIN_INDEX = 1
# The decomposition overestimates the noise, since it includes the misfit of the beats. Training starts from this gain.
_INITIAL_NOISE_GAIN = -0.35
_INITIAL_OUTPUT_WEIGHT_SCALE = 0.02
# The standard deviations of the Gaussian low-pass filters whose remainders are the fast noise and the beats' detail.
_SLOW_NOISE_STD_HZ = 2.5
_COARSE_BEAT_STD_HZ = 15
# An anti-aliasing filter falls from 1 to 0 between these fractions of the Nyquist frequency, as PTB-XL's does.
_ROLL_OFF_RANGE = (0.86, 0.98)
# Keeps the activations of a batch in the cache.
_SAMPLES_PER_BATCH = 16_000


def build_convolution(in_channels: int, out_channels: int, size: int, stride: int = 1, dilation: int = 1) -> nn.Conv2d:
    """Build a convolution over the last axis of (batch, channels, 1, time) activations."""
    padding = (0, dilation * (size - 1) // 2)
    return nn.Conv2d(in_channels, out_channels, (1, size), (1, stride), padding, (1, dilation))


def compress_amplitude(values: Tensor) -> Tensor:
    """Return `values` where they are far below 1, and their signed square root where they are far above it."""
    return values * (1 + values * values).sqrt().rsqrt()


def compute_slopes(signals: Tensor) -> Tensor:
    """Return the change since the previous sample, which is zero for the first."""
    return torch.diff(signals, prepend=signals[..., :1])


def stack_channels(*signals: Tensor) -> Tensor:
    """Join tensors of shape (batch, 8, time) into channels-last activations of shape (batch, channels, 1, time)."""
    return torch.cat(signals, 1)[:, :, None].contiguous(memory_format=torch.channels_last)


def compute_roll_off(coefficient_count: int) -> FloatArray:
    """Return the gain of the anti-aliasing filter for each DCT coefficient of a signal."""
    phases = np.interp(np.arange(coefficient_count) / coefficient_count, _ROLL_OFF_RANGE, [0, np.pi])
    return np.asarray((1 + np.cos(phases)) / 2, np.float32)


def build_refiner_input(beat_coefficients: FloatArray, noise_coefficients: FloatArray) -> FloatArray:
    """Map DCTs up to 50 Hz to the noise, fast noise, beats and beat detail, of shape (n_ecgs, 4, 8, n_samples)."""
    length = beat_coefficients.shape[-1]
    frequencies_hz = np.arange(length, dtype=np.float32) * TRAINING_FS / (2 * length)
    fast_noise = noise_coefficients * -np.expm1(-np.square(frequencies_hz / _SLOW_NOISE_STD_HZ) / 2)
    beat_detail = beat_coefficients * -np.expm1(-np.square(frequencies_hz / _COARSE_BEAT_STD_HZ) / 2)
    return invert_dct(np.stack([noise_coefficients, fast_noise, beat_coefficients, beat_detail], 1), length)


class Refiner(nn.Module):
    """A residual network of dilated convolutions at 50 Hz, with a receptive field of 1.4 s."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = build_convolution(_INPUT_COUNT * LEAD_COUNT, _WIDTH, 3 * _STRIDE, _STRIDE)
        self.blocks = nn.ModuleList(build_convolution(_WIDTH, _WIDTH, 3, dilation=dilation) for dilation in _DILATIONS)
        self.head = build_convolution(_WIDTH, _STRIDE * len(_OUTPUT_SCALES) * LEAD_COUNT, 3)

    @torch.no_grad()
    def initialize_head(self) -> None:
        """Turn random weights into the start of training: a correction that only attenuates the noise."""
        assert self.head.bias is not None
        self.head.weight.mul_(_INITIAL_OUTPUT_WEIGHT_SCALE)
        noise_biases = self.head.bias.view(_STRIDE, len(_OUTPUT_SCALES), LEAD_COUNT)[:, _NOISE_GAIN_INDEX]
        noise_biases.fill_(_INITIAL_NOISE_GAIN / _OUTPUT_SCALES[_NOISE_GAIN_INDEX])

    def forward(self, inputs: Tensor, strengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the correction in mV and the mean gain of each lead's noise, for `build_refiner_input`'s `inputs`.

        `strengths`, of shape (n_ecgs, 1, 1), scales the part of the correction that does not apply to the noise.
        """
        noise, fast_noise, beats, beat_detail = inputs.unbind(1)
        hidden = self.stem(
            compress_amplitude(stack_channels(5 * beats, 30 * compute_slopes(beats), 60 * compute_slopes(noise)))
        )
        for block in self.blocks:
            hidden = hidden + block(nn.functional.leaky_relu(hidden, NEGATIVE_SLOPE))
        outputs = self.head(nn.functional.leaky_relu(hidden, NEGATIVE_SLOPE)).permute(0, 2, 3, 1)
        outputs = (
            outputs.reshape(len(inputs), -1, len(_OUTPUT_SCALES), LEAD_COUNT).permute(2, 0, 3, 1).contiguous().float()
        )
        offsets, noise_gains, beat_gains, detail_gains = (
            scale * part for scale, part in zip(_OUTPUT_SCALES, outputs, strict=True)
        )
        beat_correction = offsets + beat_gains * beats + detail_gains * beat_detail
        return noise_gains * fast_noise + strengths * beat_correction, noise_gains.mean(2, keepdim=True)

    def to_arrays(self) -> dict[str, FloatArray]:
        """Return the parameters under their keys in a checkpoint."""
        return {STORED_PREFIX + key: tensor.cpu().numpy() for key, tensor in self.state_dict().items()}

    def load_arrays(self, arrays: Mapping[str, FloatArray]) -> None:
        """Load the output of `to_arrays`."""
        self.load_state_dict({key: torch.from_numpy(arrays[STORED_PREFIX + key]) for key in self.state_dict()})


def _fit_length(coefficients: FloatArray, length: int) -> FloatArray:
    return np.pad(coefficients[..., :length], ((0, 0), (0, 0), (0, max(length - coefficients.shape[2], 0))))


def refine_ecgs(
    refiner: Refiner, beat_trains: FloatArray, noise: FloatArray, strengths: FloatArray, duration_s: float
) -> FloatArray:
    """Sum `beat_trains` and `noise`, of shape (n_ecgs, 8, n_samples), and apply the correction and the roll-off."""
    sample_count = beat_trains.shape[2]
    length = _STRIDE * round(duration_s * TRAINING_FS / _STRIDE)
    device = next(refiner.parameters()).device
    batch_size = max(_SAMPLES_PER_BATCH // length, 1)
    band_roll_off = compute_roll_off(length)
    roll_off = compute_roll_off(sample_count)
    ecgs = np.empty_like(beat_trains)
    for start in range(0, len(ecgs), batch_size):
        rows = slice(start, start + batch_size)
        beat_coefficients = compute_dct(beat_trains[rows])
        noise_coefficients = compute_dct(noise[rows])
        inputs = build_refiner_input(_fit_length(beat_coefficients, length), _fit_length(noise_coefficients, length))
        outputs = run_batches(
            lambda *batch: torch.cat(refiner(*batch), 2), inputs, strengths[rows, None, None], device=device
        )
        # Above the network's band, the noise gets the mean gain.
        noise_gains = outputs[..., -1:]
        correction = compute_dct(outputs[..., :-1]) - noise_gains * _fit_length(noise_coefficients, length)
        if sample_count > length:
            correction *= band_roll_off
        coefficients = beat_coefficients + (1 + noise_gains) * noise_coefficients
        coefficients[..., :length] += correction[..., :sample_count]
        ecgs[rows] = invert_dct(coefficients * roll_off, sample_count)
    return ecgs
