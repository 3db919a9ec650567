"""The flags of the commands that read a listening test as pairwise answers, in addition to `table_flags`."""

from dataclasses import replace

from absl import flags

from jaxpeaq.io.ratings.rating_options import RatingOptions
from launch import table_flags

_PAIRED_AS_PREFERENCE = flags.DEFINE_bool(
    "paired_as_preference", False, "webMUSHRA's paired comparison asked for a preference, and not for the reference."
)
flags.adopt_module_key_flags(table_flags)


def get_answer_options() -> RatingOptions:
    """Returns the options for reading one table of answers or ratings."""
    return replace(table_flags.get_rating_options(1)[0], paired_as_preference=_PAIRED_AS_PREFERENCE.value)
