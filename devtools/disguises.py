"""Disguised copies of ECGs, which the copy search must find."""

import numpy as np
import scipy

import ecgcore

FS = 100


def _resample_at(ecg, positions):
    return scipy.interpolate.CubicSpline(np.arange(ecg.shape[1]), ecg, axis=1)(positions % (ecg.shape[1] - 1))


def _stretch_time(ecg, _other, rng):
    return _resample_at(ecg, np.arange(ecg.shape[1]) * rng.uniform(0.8, 1.25))


def _warp_time(ecg, _other, rng):
    speeds = 1 + 0.1 * np.sin(np.arange(ecg.shape[1]) / FS * rng.uniform(0.5, 2) + rng.uniform(0, 2 * np.pi))
    return _resample_at(ecg, speeds.cumsum())


def _split_beats(ecg):
    """Cut `ecg` at 60% of each RR interval, and remove the trend between the ends of each beat."""
    peaks = ecgcore.detect_r_peaks(ecg, FS)
    beats = np.split(ecg, (peaks[:-1] + 0.6 * np.diff(peaks)).astype(int), axis=1)[1:-1] or [ecg]
    return [beat - np.linspace(beat[:, 0], beat[:, -1], beat.shape[1], axis=1) for beat in beats]


def _retime_beats(ecg, _other, rng):
    beats = _split_beats(ecg)
    output = np.zeros((len(ecg), 3 * ecg.shape[1]))
    rr_factor = rng.uniform(0.85, 1.3)
    start = 0
    while start < ecg.shape[1]:
        beat = beats[rng.integers(len(beats))]
        output[:, start : start + beat.shape[1]] += beat
        start += round(beat.shape[1] * rr_factor * rng.uniform(0.92, 1.08))
    return output[:, : ecg.shape[1]]


def _loop_beat(ecg, _other, rng):
    beats = _split_beats(ecg)
    beat = beats[rng.integers(len(beats))]
    return beat[:, np.arange(ecg.shape[1]) % beat.shape[1]]


def _scale_leads(ecg, _other, rng):
    return ecg * rng.uniform(0.5, 2, (len(ecg), 1))


def _apply_filter(ecg, _other, rng):
    sections = scipy.signal.butter(2, [rng.uniform(0.3, 1.5), rng.uniform(15, 40)], "bandpass", fs=FS, output="sos")
    apply_sections = scipy.signal.sosfilt if rng.random() < 0.5 else scipy.signal.sosfiltfilt
    return apply_sections(sections, ecg)


def _add_noise(ecg, _other, rng):
    phases = rng.uniform(0, 2 * np.pi, (len(ecg), 1))
    wander = 0.1 * np.sin(2 * np.pi * rng.uniform(0.1, 0.5) * np.arange(ecg.shape[1]) / FS + phases)
    return ecg + wander + rng.uniform(0.01, 0.03) * rng.standard_normal(ecg.shape)


def _splice_in_time(ecg, other, rng):
    cut = round(rng.uniform(0.3, 0.7) * ecg.shape[1])
    return np.hstack([ecg[:, :cut], other[:, cut:]])


def _splice_leads(ecg, other, _rng):
    limb_count = len(ecg) // 4
    return np.vstack([other[:limb_count], ecg[limb_count:]])


def _shift_leads(ecg, _other, rng):
    return np.array([rng.choice([-1, 1]) * np.roll(lead, rng.integers(-5, 6)) for lead in ecg])


def _mix_leads(ecg, _other, rng):
    return (np.eye(len(ecg)) + 0.07 * rng.standard_normal((len(ecg), len(ecg)))) @ ecg


def _combine_disguises(ecg, other, rng):
    for disguise in (_retime_beats, _stretch_time, _scale_leads, _apply_filter):
        ecg = disguise(ecg, other, rng)
    return ecg + 0.01 * rng.standard_normal(ecg.shape)


DISGUISES = {
    "stretched by 0.8 to 1.25": _stretch_time,
    "warped by up to 10%": _warp_time,
    "beats shuffled and re-timed": _retime_beats,
    "one beat looped": _loop_beat,
    "gain of 0.5 to 2 per lead": _scale_leads,
    "band-pass filtered": _apply_filter,
    "noise of 10 to 30 µV, and wander": _add_noise,
    "two patients spliced in time": _splice_in_time,
    "limb leads of another patient": _splice_leads,
    "a shift and a polarity per lead": _shift_leads,
    "leads mixed": _mix_leads,
    "inverted": lambda ecg, _other, _rng: -ecg,
    "reversed in time": lambda ecg, _other, _rng: ecg[:, ::-1],
    "re-timed, stretched, scaled, filtered and noisy": _combine_disguises,
}


def disguise_ecgs(ecgs, name, seed=0):
    """Apply the disguise called `name` to ``[N, C, T]`` ECGs at 100 Hz. A splice joins each ECG with the one before."""
    rng = np.random.default_rng(seed)
    return np.array([DISGUISES[name](ecg, ecgs[index - 1], rng) for index, ecg in enumerate(ecgs)], np.float32)
