"""The paper's test design: every pair of devices for each song, divided among balanced questionnaires."""

import numpy as np


def _schedule_round_robin(device_count: int) -> list[list[tuple[int, int]]]:
    """Partitions all pairs into rounds by the circle method. A device occurs at most once in each round."""
    round_count = device_count - 1 + device_count % 2
    return [
        [((index + step) % round_count, (index - step) % round_count) for step in range(1, round_count // 2 + 1)]
        + [(index, round_count)] * (round_count < device_count)
        for index in range(round_count)
    ]


def design_questionnaires(device_count: int, song_count: int, rng: np.random.Generator) -> np.ndarray:
    """Designs the questionnaires of one volume.

    Each has one round of a round-robin tournament for every song, so the devices' question counts differ by at most
    one. Over the songs, each device of a pair is A as often as it is B, to within one.

    Args:
        device_count: at least 2.
        song_count: at least 1.
        rng: determines the rounds, the order of the questions, and which device is A.

    Returns:
        int [questionnaires, questions, 3]: the song's index, and the device indices of A and B.
    """
    rounds = rng.permutation(device_count)[np.array(_schedule_round_robin(device_count))]
    round_count, pair_count, _ = rounds.shape
    alternation = np.arange(song_count) + rng.integers(2, size=(round_count, pair_count, 1))
    swap_mask = rng.permuted(alternation % 2 == 1, axis=2)
    song_offsets, questionnaires = rng.permutation(song_count), []
    for index in range(round_count):
        questions = [
            (song, *(pair[::-1] if is_swapped else pair))
            for song, round_index in enumerate((index + song_offsets) % round_count)
            for pair, is_swapped in zip(rounds[round_index], swap_mask[round_index, :, song], strict=True)
        ]
        questionnaires.append(rng.permutation(questions))
    return np.array(questionnaires)
