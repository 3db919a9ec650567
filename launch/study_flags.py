"""The flags that `train` and `crossval` have in common, and the settings, study and run directory that they select."""

import hashlib
import sys
from pathlib import Path
from typing import Any

from absl import flags

from jaxpeaq import InputError
from jaxpeaq.grading.registry import SHIPPED_MODEL_DIRECTORY, load_model
from jaxpref.runs.workdir import find_fitted_model
from jaxpref.study.loading import load_study
from jaxpref.study.simulation import DEFAULT_CLIP_SECONDS, MIN_MEASURABLE_SECONDS, simulate_study
from jaxpref.study.study import Study
from jaxpref.training.settings import Settings, get_default_precision, get_default_step_seconds
from jaxpref.weights.encoder_init import EncoderInit, load_encoder_init
from launch import answer_flags, table_flags

_WORKDIR = flags.DEFINE_string("workdir", None, "Where results go. By default, a directory in checkpoints/.")
_DATA = flags.DEFINE_string(
    "data", None, "A study's directory, or its answers or ratings. By default, a simulated study."
)
_PANNS = flags.DEFINE_string("panns", None, "CNN6 weights, or `none` for random ones. By default, a download.")
_EPOCHS = flags.DEFINE_integer("epochs", Settings.epochs, "At most this many.", lower_bound=1)
_PATIENCE = flags.DEFINE_integer("patience", Settings.patience, "Epochs without a better validation loss.", 1)
_BATCH_SIZE = flags.DEFINE_integer("batch_size", Settings.batch_size, "Pairs in a step.", lower_bound=2)
_LEARNING_RATE = flags.DEFINE_float("learning_rate", Settings.learning_rate, "Adam's, in the first epoch.", 0)
_BATCHING = flags.DEFINE_enum(
    "batching", Settings.batching, ["grouped", "random"], "From a few items at a time, or as in the paper."
)
_FOLDS_BY = flags.DEFINE_enum("folds_by", Settings.folds_by, ["listener", "item"], "What the test fold holds out.")
_FREEZE_ENCODER = flags.DEFINE_bool("freeze_encoder", False, "Embed each clip once and train only the heads.")
_PRECISION = flags.DEFINE_enum(
    "precision", None, ["float32", "bfloat16"], "Of the convolutions. By default, bfloat16 on accelerators."
)
_KEEP_LISTENERS = flags.DEFINE_bool("keep_listeners", False, "Keep those who lack most headphone specifications.")
_LISTENER_EFFECT = flags.DEFINE_float(
    "listener_effect", 0.4, "Simulated study: how far tastes follow age and headphones."
)
_SHUFFLE_LISTENERS = flags.DEFINE_bool(
    "shuffle_listeners", False, "Give each listener another's description, as a control."
)
_WITH_REFERENCE = flags.DEFINE_bool(
    "with_reference", False, "Also learn from each clip's distortions against its original."
)
_MUSHRA = flags.DEFINE_string(
    "mushra",
    None,
    "A file from launch.fit, to start from and to compare with. By default, the run's own copy or the shipped one.",
)
_DAMAGE_GUARD = flags.DEFINE_bool(
    "damage_guard", True, "Penalise clipped, noisy or muffled clips that are unlike the study's. The paper does not."
)
_STEP_SECONDS = flags.DEFINE_integer(
    "step_seconds",
    None,
    "Audio in a training step, which sets its memory; 0 for no limit. By default 300, or 1500 on accelerators.",
    0,
)
flags.adopt_module_key_flags(answer_flags)


def build_settings() -> Settings:
    """Returns the settings from these flags. The variant, fold, seed and listener fields have their defaults."""
    return Settings(
        folds_by=_FOLDS_BY.value,
        epochs=_EPOCHS.value,
        patience=_PATIENCE.value,
        batch_size=_BATCH_SIZE.value,
        learning_rate=_LEARNING_RATE.value,
        batching=_BATCHING.value,
        freeze_encoder=_FREEZE_ENCODER.value,
        precision=_PRECISION.value or get_default_precision(),
        with_reference=_WITH_REFERENCE.value,
        damage_guard=_DAMAGE_GUARD.value,
        step_seconds=get_default_step_seconds() if _STEP_SECONDS.value is None else _STEP_SECONDS.value,
    )


def get_mushra_path() -> Path:
    """Returns the validated path of --mushra, or else of the copy in --workdir, or else of the shipped `mushra`."""
    stored_path = find_fitted_model(Path(_WORKDIR.value)) if _WORKDIR.value else None
    path = Path(_MUSHRA.value or stored_path or SHIPPED_MODEL_DIRECTORY / "mushra.json")
    load_model(path)
    return path


def load_study_and_encoder_init() -> tuple[Study, EncoderInit]:
    """Returns the study of --data, or a simulated one, and the weights of --panns. It prints the study's size."""
    mushra_path, with_reference = get_mushra_path(), _WITH_REFERENCE.value
    if _MUSHRA.value and not with_reference and _FOLDS_BY.value != "item":
        raise InputError("--mushra needs --with_reference or --folds_by=item")
    if _DATA.value is None:
        clip_seconds = MIN_MEASURABLE_SECONDS if with_reference else DEFAULT_CLIP_SECONDS
        study = simulate_study(seconds=clip_seconds, listener_effect=_LISTENER_EFFECT.value)
        print("The data is simulated: synthesised songs, simulated phones and simulated listeners.", flush=True)
    else:
        study = load_study(
            Path(_DATA.value),
            table_flags.get_config_path(),
            answer_flags.get_answer_options(),
            keep_listeners=_KEEP_LISTENERS.value,
            need_references=with_reference,
        )
    if study.dropped_listeners:
        names = ", ".join(study.dropped_listeners)
        print(f"Left out for lack of headphone specifications (see --keep_listeners): {names}", file=sys.stderr)
    print(f"{len(study.pairs)} answers, {len(study.listeners)} listeners, {len(study.clips)} clips", flush=True)
    study = study.shuffle_listeners() if _SHUFFLE_LISTENERS.value else study
    encoder_init = load_encoder_init(_PANNS.value, simulated=study.simulated)
    return study.attach_measures(mushra_path) if with_reference else study, encoder_init


def get_run_directory(label: str, identity: dict[str, Any]) -> Path:
    """Selects a run's directory.

    Args:
        label: the prefix of the default directory's name.
        identity: from `build_run_identity`. Settings that format 1 lacked enter the digest only if they differ from
            their defaults, so that the same command still finds a format 1 run.

    Returns:
        --workdir, or else a path in checkpoints/ that ends in a digest of `identity`, so that runs do not collide.
    """
    defaults = {"with_reference": False, "damage_guard": True, "step_seconds": get_default_step_seconds()}
    digest_entries = {key: value for key, value in identity.items() if (key, value) not in defaults.items()}
    digest = hashlib.sha256(repr(digest_entries).encode()).hexdigest()[:8]
    return Path(_WORKDIR.value or f"checkpoints/{label}-{digest}")
