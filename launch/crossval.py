"""Cross-validation of preference models, which writes the paper's tables. Repeat the command to resume it.

python -m launch.crossval --variants=ao,as_l,as_e,as_p --seeds=3 [--data=DIR] [--workdir=DIR]
"""

from absl import flags

from jaxpref.crossval.pipeline import (
    REPORT_NAME,
    build_shared_identity,
    cross_validate,
    list_figure_names,
    select_variants,
)
from launch import cluster, command, study_flags

_VARIANTS = flags.DEFINE_list(
    "variants", None, "By default all four; with --freeze_encoder not as_e, which must rerun the encoder."
)
_SEED_COUNT = flags.DEFINE_integer("seeds", 1, "Runs for each fold. The paper has 21.", lower_bound=1)
_SUBSETS = flags.DEFINE_bool("subsets", True, "With as_l, also train on table 2's subsets of listener information.")
_DRAW_CURVES = flags.DEFINE_bool("draw_curves", False, "Draw curves.png for every run, including the finished ones.")
flags.adopt_module_key_flags(study_flags)
flags.adopt_module_key_flags(cluster)


def main(arguments: list[str]) -> None:
    command.reject_positional_arguments(arguments)
    cluster.join_cluster()
    settings = study_flags.build_settings()
    variants = select_variants(_VARIANTS.value, settings)
    study, encoder_init = study_flags.load_study_and_encoder_init()
    root = study_flags.get_run_directory(f"{study.name}-crossval", build_shared_identity(study, settings, encoder_init))
    report = cross_validate(
        study,
        settings,
        encoder_init,
        root,
        variants=variants,
        seed_count=_SEED_COUNT.value,
        include_subsets=_SUBSETS.value,
        mushra_path=study_flags.get_mushra_path(),
        after_runs=cluster.leave_cluster,
        draw_curves=_DRAW_CURVES.value,
    )
    if report:
        print(f"{report}\nWrote {REPORT_NAME} in {root}, with {' and '.join(list_figure_names(variants))}")


if __name__ == "__main__":
    command.prepare_for_training()
    command.run_main(main)
