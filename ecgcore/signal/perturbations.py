"""Perturbations of ECGs, for the stress test, the quality page and the negative controls."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from ecgcore.core.array_types import ArrayLike, BoolArray, FloatArray
from ecgcore.core.errors import InputError, check_range
from ecgcore.core.leads import find_lead_index, validate_lead_names
from ecgcore.core.numeric import compute_zscores
from ecgcore.core.recording import Recording
from ecgcore.core.validation import to_ecg_batch, to_floats, validate_sampling_rate
from ecgcore.signal.artifacts import SINUSOID_FREQUENCIES_HZ, ArtifactKind, generate_artifacts
from ecgcore.signal.electrode_swaps import build_reversal_matrix
from ecgcore.signal.filters import apply_low_pass, interpolate_missing_samples, remove_baseline, resample
from ecgcore.signal.perturbation_kinds import DistortionKind, Perturbation, Severity

_build_cached_reversal_matrix = lru_cache(maxsize=256)(build_reversal_matrix)


def validate_seed(seed: int) -> int:
    """Return `seed` as an int, or raise `InputError` unless it is a non-negative integer."""
    check_range("seed", seed, 0, 2**64, whole=True)
    return int(seed)


class BatchPerturber:
    """Applies perturbations to one batch, and reuses the work that they share.

    Parameters
    ----------
    batch : ndarray of shape (n_ecgs, n_leads, n_samples)
        Float ECGs, which are never modified.
    fs : float
        Sampling rate in Hz.
    lead_names : tuple of str
        Normalized lead names.
    seed : int
        Determines, together with an ECG's samples, the random numbers of that ECG.
    """

    def __init__(self, batch: FloatArray, fs: float, lead_names: tuple[str, ...], seed: int) -> None:
        self._batch = batch
        self._fs = fs
        self._lead_names = lead_names
        self._seed = seed
        self._last_artifact: tuple[ArtifactKind, FloatArray] | None = None

    @cached_property
    def _checksums(self) -> list[int]:
        return [zlib.crc32(np.ascontiguousarray(ecg, np.float32).data) for ecg in self._batch]

    @cached_property
    def _is_missing(self) -> BoolArray | None:
        is_finite = np.isfinite(self._batch)
        return None if is_finite.all() else ~is_finite

    @cached_property
    def _interpolated(self) -> FloatArray:
        return interpolate_missing_samples(self._batch)

    @cached_property
    def _signal_std(self) -> FloatArray:
        """Each lead's standard deviation above 0.5 Hz."""
        return np.asarray(remove_baseline(self._interpolated, self._fs).std(-1, keepdims=True), self._batch.dtype)

    def _create_generators(self, kind: str) -> list[np.random.Generator]:
        kind_checksum = zlib.crc32(kind.encode())
        return [np.random.default_rng([self._seed, kind_checksum, checksum]) for checksum in self._checksums]

    def _restore_gaps(self, signals: FloatArray) -> FloatArray:
        signals = signals.astype(self._batch.dtype, copy=False)
        return signals if self._is_missing is None else np.where(self._is_missing, self._batch, signals)

    def _get_artifact(self, kind: ArtifactKind) -> FloatArray:
        """Return the artifact at an SNR of 0 dB. Only the last kind is kept, which bounds the memory."""
        frequency_hz = SINUSOID_FREQUENCIES_HZ.get(kind, 0)
        if 2 * frequency_hz >= self._fs:
            raise InputError(f"{kind} at {frequency_hz} Hz needs fs above {2 * frequency_hz} Hz; got {self._fs:g} Hz.")
        if self._last_artifact is None or self._last_artifact[0] is not kind:
            artifacts = generate_artifacts(kind, self._batch.shape[1:], self._fs, self._create_generators(kind))
            self._last_artifact = (kind, self._signal_std * compute_zscores(artifacts.astype(self._batch.dtype)))
        return self._last_artifact[1]

    def _add_artifact(self, kind: ArtifactKind, snr_db: float) -> FloatArray:
        noisy = self._get_artifact(kind) * 10 ** (-snr_db / 20)
        noisy += self._batch
        return noisy

    def _swap_electrodes(self, reversal: str) -> FloatArray:
        matrix = _build_cached_reversal_matrix(reversal, self._lead_names)
        swapped = self._batch.copy()
        # A matrix product would spread one lead's NaN to every lead.
        for index in np.flatnonzero((matrix != np.eye(len(matrix))).any(1)):
            sources = np.flatnonzero(matrix[index])
            swapped[:, index] = (self._batch[:, sources] * matrix[index, sources, None]).sum(1)
        return swapped

    def _flatten_lead(self, lead: str) -> FloatArray:
        lead_index = find_lead_index(self._lead_names, lead)
        flattened = self._batch.copy()
        flattened[:, lead_index] = 0
        return flattened

    def _clip_peaks(self, fraction: float) -> FloatArray:
        signals = self._interpolated
        means = signals.mean(-1, keepdims=True)
        limits = fraction * np.maximum(signals.max(-1, keepdims=True) - means, means - signals.min(-1, keepdims=True))
        return self._restore_gaps(signals.clip(means - limits, means + limits))

    def _reduce_sampling_rate(self, new_fs: float) -> FloatArray:
        if new_fs >= self._fs:
            raise InputError(f"sampling_rate of {new_fs:g} Hz needs a higher fs; got {self._fs:g} Hz.")
        restored = resample(resample(self._interpolated, self._fs, new_fs), new_fs, self._fs)
        sample_count = self._batch.shape[-1]
        # The two rational approximations of a non-integer rate need not be exact inverses.
        if restored.shape[-1] < sample_count:
            restored = np.pad(restored, [(0, 0), (0, 0), (0, sample_count - restored.shape[-1])], "edge")
        return self._restore_gaps(restored[..., :sample_count])

    def _apply_low_pass(self, cutoff_hz: float) -> FloatArray:
        filtered = apply_low_pass(self._interpolated, self._fs, cutoff_hz)
        if filtered is self._interpolated:
            raise InputError(f"low_pass at {cutoff_hz:g} Hz needs a cutoff below 0.49 × fs; got fs={self._fs:g} Hz.")
        return self._restore_gaps(filtered)

    def _replace_with_noise(self) -> FloatArray:
        rngs = self._create_generators(DistortionKind.NOISE_ONLY)
        noise = generate_artifacts(ArtifactKind.WHITE_NOISE, self._batch.shape[1:], self._fs, rngs)
        return self._restore_gaps(noise * self._interpolated.std(-1, keepdims=True))

    def _shift_time(self) -> FloatArray:
        rngs = self._create_generators(DistortionKind.TIME_SHIFT)
        shifts = [rng.integers(1, max(self._batch.shape[2], 2)) for rng in rngs]
        return np.array([np.roll(ecg, shift, -1) for ecg, shift in zip(self._batch, shifts, strict=True)])

    def _shuffle_leads(self) -> FloatArray:
        if len(self._lead_names) < 2:
            raise InputError("lead_shuffle needs at least 2 leads; got 1.")
        rngs = self._create_generators(DistortionKind.LEAD_SHUFFLE)
        lead_indices = np.array([rng.permutation(len(self._lead_names)) for rng in rngs])
        return np.asarray(self._batch[np.arange(len(self._batch))[:, None], lead_indices])

    def apply(self, perturbation: Perturbation) -> FloatArray:
        """Return a perturbed copy of the batch, or raise `InputError` if its rate or leads cannot show the change."""
        match perturbation.kind, perturbation.severity:
            case DistortionKind.ELECTRODE_REVERSAL, str(reversal):
                return self._swap_electrodes(reversal)
            case DistortionKind.FLAT_LEAD, str(lead):
                return self._flatten_lead(lead)
            case DistortionKind.GAIN, float(factor):
                return self._batch * factor
            case DistortionKind.CLIPPING, float(fraction):
                return self._clip_peaks(fraction)
            case DistortionKind.SAMPLING_RATE, float(new_fs):
                return self._reduce_sampling_rate(new_fs)
            case DistortionKind.LOW_PASS, float(cutoff_hz):
                return self._apply_low_pass(cutoff_hz)
            case artifact_kind, float(snr_db):
                return self._add_artifact(ArtifactKind(artifact_kind), snr_db)
            case DistortionKind.NOISE_ONLY, _:
                return self._replace_with_noise()
            case DistortionKind.TIME_REVERSAL, _:
                return self._batch[..., ::-1].copy()
            case DistortionKind.TIME_SHIFT, _:
                return self._shift_time()
            case _:
                return self._shuffle_leads()


def create_perturber(recordings: Sequence[Recording], seed: int) -> BatchPerturber:
    """Stack `recordings`, which must have the same shape, sampling rate and leads."""
    first = recordings[0]
    batch = np.array([recording.signal for recording in recordings], np.float32)
    return BatchPerturber(batch, first.fs, validate_lead_names(first.lead_names, len(first.signal)), seed)


def perturb_recording(recording: Recording, perturbation: Perturbation, seed: int = 0) -> Recording:
    """Return a perturbed copy of `recording`, without the cart's measurements of the original."""
    signal = create_perturber([recording], seed).apply(perturbation)[0]
    return replace(recording, signal=signal, cart_measurements={})


def perturb_signals(
    signals: ArrayLike,
    fs: float,
    kind: str,
    severity: Severity,
    *,
    lead_names: Sequence[str] | None = None,
    seed: int = 0,
) -> FloatArray:
    """Add noise or a recording fault to ECGs.

    Parameters
    ----------
    signals : array-like of shape (N, C, T), (C, T) or (T,)
        ECGs in any unit. NaN marks missing samples, which stay missing. The input is never modified.
    fs : float
        Sampling rate in Hz.
    kind : str
        Additive noise: ``"muscle_noise"``, ``"baseline_wander"``, ``"electrode_motion"``, ``"mains"`` (50 Hz),
        ``"mains_60"`` or ``"white_noise"``. A recording fault: ``"electrode_reversal"``, ``"flat_lead"``, ``"gain"``,
        ``"clipping"``, ``"sampling_rate"`` or ``"low_pass"``. A negative control: ``"noise_only"``,
        ``"time_reversal"``, ``"time_shift"`` (circular) or ``"lead_shuffle"``.
    severity : float, str or None
        For additive noise, the SNR in dB against each lead's power above 0.5 Hz. For ``"electrode_reversal"``,
        ``"LA-RA"``, ``"LA-LL"``, ``"RA-LL"`` or two chest leads such as ``"V1-V2"``. For ``"flat_lead"``, the name of
        the lead that becomes zero. For ``"gain"``, the factor. For ``"clipping"``, the limit as a fraction of each
        lead's largest deviation from its mean. For ``"sampling_rate"``, the rate in Hz from which the signal is
        resampled back to `fs`. For ``"low_pass"``, the cutoff in Hz. For a negative control, None.
    lead_names : sequence of str, optional
        One name per lead. By default, 12 or 8 leads are in the standard order.
    seed : int, default 0
        An ECG's noise depends only on `seed`, `kind` and its own samples, and not on the rest of the batch.

    Returns
    -------
    perturbed : ndarray
        A new array with the shape of `signals`: float32 for float32 input, and otherwise float64.

    Raises
    ------
    InputError
        If an argument is invalid, or the perturbation cannot apply: `fs` is too low for the mains frequency, the
        cutoff or the new rate, or the leads that it needs are absent.

    Examples
    --------
    >>> ecgs = sample(n=2, family="simulator", fs=500, seed=1)
    >>> perturb_signals(ecgs, 500, "muscle_noise", 6).shape
    (2, 12, 5000)
    >>> swapped = perturb_signals(ecgs, 500, "electrode_reversal", "LA-RA")
    >>> np.array_equal(swapped[:, 0], -ecgs[:, 0])
    True
    """
    perturbation = Perturbation(kind, severity)
    array = to_floats(signals, "signals")
    batch = to_ecg_batch(array)
    names = validate_lead_names(lead_names, batch.shape[1])
    perturber = BatchPerturber(batch, validate_sampling_rate(fs), names, validate_seed(seed))
    return perturber.apply(perturbation).reshape(array.shape)
