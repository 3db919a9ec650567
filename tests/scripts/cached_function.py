"""A minimal command that compiles one function through the compilation cache."""

import jax

from launch import command


def main(_):
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    print(jax.jit(lambda x: 2 * x)(21))


command.run_main(main)
