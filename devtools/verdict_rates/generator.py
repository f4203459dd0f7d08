"""The false-alarm rate and the power of the generator report, with held-out PTB-XL patients as the generated set."""

from collections import defaultdict
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.progress import ignore_progress
from ecgcore.datasets.recording_set import open_corpus_set
from ecgcore.evaluation.checks.base import Aspect, Verdict, compute_verdicts
from ecgcore.evaluation.checks.context import CheckContext
from ecgcore.evaluation.checks.draws import Draws
from ecgcore.evaluation.checks.grouping import permute_groups
from ecgcore.evaluation.checks.registry import run_checks
from ecgcore.evaluation.feature_extraction import TWELVE_LEAD_ENCODER_PATH, extract_feature_set
from ecgcore.evaluation.feature_set import FeatureSet, Profile
from ecgcore.evaluation.results import REFERENCE_FORMAT, load_bundled_reference
from ecgcore.generation.sample_sets import create_in_memory_set
from ecgcore.signal.perturbations import perturb_signals

# The rules were chosen on the seeds 0 and 1, and on a size of 25 with this seed.
SEED = 2
# By ECGs per side: the trials under the null, and those of them that also plant each fault.
FEATURE_TRIAL_COUNTS = {50: (50, 10), 200: (35, 5), 20: (50, 10)}
WAVEFORM_TRIAL_COUNTS = {150: (3, 2)}
CORRUPTED_COUNT = 100
NOISE_SNR_DB = 6
RARE_CLASS = "HYP"
REPEAT_COUNT = 2
FEATURE_ASPECTS = (Aspect.FIDELITY, Aspect.DIVERSITY, Aspect.PHYSIOLOGY, Aspect.ADHERENCE)


class Fault(StrEnum):
    """A defect that is planted in the generated set."""

    NOISE = "half with muscle noise"
    REVERSAL = "half reversed in time"
    REPEATS = "each ECG twice"
    NORMAL_ONLY = "only normal ECGs"
    BROKEN_CLASS = "normal ECGs for HYP"
    SHUFFLED_LABELS = "labels shuffled"


FEATURE_FAULTS = {
    Fault.NOISE: (Aspect.FIDELITY,),
    Fault.BROKEN_CLASS: (Aspect.FIDELITY, Aspect.ADHERENCE),
    Fault.REPEATS: (Aspect.DIVERSITY,),
    Fault.NORMAL_ONLY: (Aspect.DIVERSITY,),
    Fault.REVERSAL: (Aspect.PHYSIOLOGY,),
    Fault.SHUFFLED_LABELS: (Aspect.ADHERENCE,),
}
WAVEFORM_FAULTS = {Fault.NOISE: (Aspect.FIDELITY,), Fault.SHUFFLED_LABELS: (Aspect.UTILITY,)}


@dataclass(frozen=True)
class Pool:
    """The ECGs of PTB-XL fold 10 in `reference`, then corrupted ones of fold 9, whose rows `fault_rows` lists."""

    reference: FeatureSet
    profile: Profile
    signals: FloatArray | None
    fault_rows: dict[Fault, IntArray]

    def build_set(self, rows: IntArray, label_rows: IntArray, *, has_waveforms: bool) -> FeatureSet:
        """Return the ECGs at `rows`, with the labels and the subjects of those at `label_rows`."""
        ecgs = None
        if has_waveforms and self.signals is not None:
            ecgs = create_in_memory_set("set", self.signals[rows], REFERENCE_FORMAT.fs, REFERENCE_FORMAT.leads)
        return FeatureSet(
            "set",
            self.profile.select(rows),
            [f"set:{row}" for row in range(len(rows))],
            [],
            ecgs,
            indicators=self.reference.indicators.iloc[label_rows],
            subjects=self.reference.subjects[label_rows],
        )


def load_feature_pool() -> Pool:
    """Return the bundled features alone, which need no corpus."""
    reference = load_bundled_reference()
    return Pool(reference, reference.profile, None, {})


def load_waveform_pool() -> Pool:
    """Return the bundled features with their waveforms, and extract the features of the corrupted ECGs."""
    reference = load_bundled_reference()
    fs = REFERENCE_FORMAT.fs
    signals = REFERENCE_FORMAT.read_first(open_corpus_set("ptbxl", "test"), len(reference.names) + 1)
    if len(signals) != len(reference.names):
        raise ValueError("The bundled reference is from other records of PTB-XL. Run `ecgcore bundle reference`.")
    originals = REFERENCE_FORMAT.read_first(open_corpus_set("ptbxl", "val"), CORRUPTED_COUNT)
    noisy = perturb_signals(originals, fs, "muscle_noise", NOISE_SNR_DB)
    corrupted = np.concatenate([noisy, originals[..., ::-1]])
    ecgs = create_in_memory_set("corrupted", corrupted, fs, REFERENCE_FORMAT.leads)
    arrays = extract_feature_set(ecgs, REFERENCE_FORMAT, TWELVE_LEAD_ENCODER_PATH, ignore_progress).profile.to_arrays()
    profile = Profile(
        **{name: np.concatenate([values, arrays[name]]) for name, values in reference.profile.to_arrays().items()}
    )
    noise_rows, reversal_rows = np.split(len(signals) + np.arange(len(corrupted)), 2)
    fault_rows = {Fault.NOISE: noise_rows, Fault.REVERSAL: reversal_rows}
    return Pool(reference, profile, np.concatenate([signals, corrupted]), fault_rows)


def build_generated_set(
    pool: Pool, fault: Fault | None, rows: IntArray, size: int, rng: np.random.Generator
) -> FeatureSet:
    """Return a generated set of `size` ECGs from the held-out `rows`, with `fault`."""
    indicators = pool.reference.indicators
    normal_rows = rows[indicators["NORM"].to_numpy()[rows] == 1]
    label_rows = rows[:size]
    ecg_rows = label_rows.copy()
    match fault:
        case Fault.NOISE | Fault.REVERSAL:
            ecg_rows[: size // 2] = rng.choice(pool.fault_rows[fault], size // 2, replace=False)
        case Fault.REPEATS:
            ecg_rows = np.repeat(rows, REPEAT_COUNT)[:size]
            label_rows = ecg_rows
        case Fault.NORMAL_ONLY:
            ecg_rows = normal_rows[:size]
            label_rows = ecg_rows
        case Fault.BROKEN_CLASS:
            is_rare = indicators[RARE_CLASS].to_numpy()[label_rows] == 1
            ecg_rows[is_rare] = normal_rows[::-1][: is_rare.sum()]
        case Fault.SHUFFLED_LABELS:
            label_rows = rng.permutation(label_rows)
    return pool.build_set(ecg_rows, label_rows, has_waveforms=True)


def simulate_verdicts(
    pool: Pool,
    size: int,
    trial_counts: tuple[int, int],
    faults: dict[Fault, tuple[Aspect, ...]],
    *,
    null_aspects: tuple[Aspect, ...] = FEATURE_ASPECTS,
    has_real_waveforms: bool = False,
    seed: int = SEED,
) -> dict[tuple[Fault | None, str], list[Verdict]]:
    """Return each trial's verdict by fault and by aspect or metric; "any aspect" is the worst of the aspects.

    A trial splits the patients at random into ``2 * size`` real ECGs and the source of `size` generated ones.
    """
    null_count, fault_count = trial_counts
    subjects = pool.reference.subjects
    outcomes = defaultdict(list)
    for trial in range(null_count):
        rng = np.random.default_rng([seed, size, trial])
        order = permute_groups(subjects, rng)
        real_rows = order[: 2 * size]
        other_rows = order[~np.isin(subjects[order], subjects[real_rows])]
        real = pool.build_set(real_rows, real_rows, has_waveforms=has_real_waveforms)
        baseline_cache = {}
        for fault, aspects in {None: null_aspects, **(faults if trial < fault_count else {})}.items():
            generated = build_generated_set(pool, fault, other_rows, size, rng)
            context = CheckContext(
                real=real,
                generated=generated,
                signal_format=REFERENCE_FORMAT,
                draws=Draws(real.profile, generated.profile, baseline_cache, real.subjects),
                is_utility_enabled=has_real_waveforms,
                is_discriminator_enabled=True,
            )
            checks = run_checks(context, aspects=aspects)
            for aspect in aspects:
                outcomes[fault, aspect].append(compute_verdicts(checks)[aspect])
            if fault is None:
                merged_checks = [replace(check, aspect=Aspect.FIDELITY) for check in checks]
                outcomes[fault, "any aspect"].append(compute_verdicts(merged_checks)[Aspect.FIDELITY])
            for check in checks:
                if check.metric.endswith("discriminator_auroc"):
                    outcomes[fault, check.metric].append(check.verdict)
    return outcomes


def format_outcomes(title: str, outcomes: dict[tuple[Fault | None, str], list[Verdict]]) -> dict[str, float | str]:
    """Return the counts of failures and of passes. Under the null a failure is a false alarm."""
    return {
        f"{title}, {fault or 'no fault'}: {name}": (
            f"{verdicts.count(Verdict.FAIL)} fail and {verdicts.count(Verdict.PASS)} pass of {len(verdicts)}"
        )
        for (fault, name), verdicts in outcomes.items()
    }


def measure_generator_verdict_rates() -> dict[str, float | str]:
    """Count the verdicts without a fault and with each planted fault. It needs PTB-XL."""
    pool = load_waveform_pool()
    results = {}
    for size, trial_counts in FEATURE_TRIAL_COUNTS.items():
        results |= format_outcomes(f"n = {size}", simulate_verdicts(pool, size, trial_counts, FEATURE_FAULTS))
    for size, trial_counts in WAVEFORM_TRIAL_COUNTS.items():
        aspects = (Aspect.FIDELITY, Aspect.UTILITY)
        outcomes = simulate_verdicts(
            pool, size, trial_counts, WAVEFORM_FAULTS, null_aspects=aspects, has_real_waveforms=True
        )
        results |= format_outcomes(f"n = {size} with real waveforms", outcomes)
    return results
