"""Flags for running one command on several machines."""

import jax
from absl import flags

from jaxpeaq.errors import InputError
from jaxpeaq.ops.backends import wait_for_all_processes
from launch import command

_COLLECTIVE_TIMEOUT_SECONDS = 20 * 24 * 3600  # Near the maximum that fits in 31 bits as milliseconds.

_DISTRIBUTED = flags.DEFINE_bool(
    "distributed",
    False,
    "Join the processes that Slurm, Open MPI or a TPU pod started, with jax.distributed.",
)
_COORDINATOR = flags.DEFINE_string("coordinator", None, "Or join manually: the HOST:PORT on which process 0 listens.")
_NUM_PROCESSES = flags.DEFINE_integer(
    "num_processes", None, "With --coordinator: the number of processes.", lower_bound=1
)
_PROCESS_ID = flags.DEFINE_integer(
    "process_id", None, "With --coordinator: this process's index, from 0.", lower_bound=0
)


def join_cluster() -> None:
    """Initialises `jax.distributed` if the flags request it. Call it before JAX is first used."""
    address, process_count, process_index = _COORDINATOR.value, _NUM_PROCESSES.value, _PROCESS_ID.value
    if address or process_count is not None or process_index is not None:
        if not address or process_count is None or process_index is None or process_index >= process_count:
            raise InputError(
                "expected --coordinator, --num_processes and a --process_id below --num_processes, got "
                f"--coordinator={address}, --num_processes={process_count} and --process_id={process_index}"
            )
        # JAX would otherwise listen on every interface.
        jax.distributed.initialize(
            address,
            process_count,
            process_index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    elif _DISTRIBUTED.value:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise InputError(f"--distributed found no cluster; use --coordinator ({error})") from error
    else:
        return
    command.set_default_xla_flag("xla_cpu_collective_timeout_seconds", _COLLECTIVE_TIMEOUT_SECONDS)
    # The first collective connects the devices with a 30 s timeout, so run it now, while the processes are in sync.
    wait_for_all_processes()


def leave_cluster() -> None:
    """Waits at a barrier for the other processes, then shuts down `jax.distributed` so that each can exit alone."""
    if jax.distributed.is_initialized():
        wait_for_all_processes()
        jax.distributed.shutdown()
