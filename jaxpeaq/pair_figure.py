"""The figure of one scored pair: its timeline, noise-to-mask ratio, attention mask and time map."""

from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from jaxpeaq.alignment.pairing import AlignedPair, Overlap
from jaxpeaq.alignment.time_map import TimeMap
from jaxpeaq.constants import HOP_SAMPLES, SAMPLE_RATE
from jaxpeaq.ear.bands import FINE_BANDS
from jaxpeaq.engine import host_loop
from jaxpeaq.grading.model_set import ModelSet
from jaxpeaq.io.audio.recording import FileSource, Recording
from jaxpeaq.ops.backends import get_backend, get_default_device
from jaxpeaq.output_variables.attention import ATTENTION_MOVS
from jaxpeaq.per_frame import FrameQuantities
from jaxpeaq.report.figures import create_figure, escape_mathtext, save_figure
from jaxpeaq.scoring.records import Options, Scored

_MAX_COLUMN_COUNT = 1000
_TICKS_KHZ = (0.1, 0.5, 1, 2, 4, 8, 16)


def _compute_frame_quantities(
    pair: AlignedPair, quantities: FrameQuantities, options: Options
) -> dict[str, np.ndarray]:
    """Returns each of `quantities` as [frames, channels, bands]."""
    device = get_default_device()
    stride = host_loop.get_block_stride(get_backend(device))
    blocks, length_blocks = tee(pair.iterate_blocks(stride))
    inputs = (host_loop.make_block(reference.T, test.T, stride) for reference, test in blocks)
    results = host_loop.process_blocks(quantities, inputs, options.listening, device)
    block_values = [
        {
            name: np.asarray(x).reshape(len(x), -1, len(FINE_BANDS))[: block.shape[1] // HOP_SAMPLES]
            for name, x in frames.items()
        }
        for (_, frames), block in zip(results, length_blocks, strict=True)
    ]
    return {name: np.concatenate([values[name] for values in block_values]) for name in quantities.names}


def _draw_heatmap(
    axes: Axes, frame_values: np.ndarray, time_range: tuple[float, float], pool: np.ufunc, **style: Any
) -> AxesImage:
    columns = pool.reduceat(frame_values, np.arange(0, len(frame_values), -(-len(frame_values) // _MAX_COLUMN_COUNT)))
    extent = *time_range, -0.5, len(FINE_BANDS) - 0.5
    axes.set_yticks(
        np.interp(_TICKS_KHZ, FINE_BANDS.centre_hz / 1000, np.arange(len(FINE_BANDS))), map(str, _TICKS_KHZ)
    )
    axes.set_ylabel("kHz")
    return axes.imshow(columns.T, origin="lower", aspect="auto", interpolation="nearest", extent=extent, **style)


def _draw_timeline(axes: Axes, result: Scored, model_set: ModelSet) -> None:
    """Several models are drawn on the ODG scale, which all of them have."""
    timeline = {name: np.array(values, float) for name, values in (result.timeline or {}).items()}
    names = (
        model_set.main_grade_names
        if len(model_set.members) == 1
        else [f"{prefix}odg" for prefix, _ in model_set.members]
    )
    for name in names:
        axes.stairs(
            timeline[name], [timeline["start"][0], *timeline["end"]], baseline=None, label=escape_mathtext(name)
        )
    axes.plot(result.worst_at or 0, 1, "v", color="C3", transform=axes.get_xaxis_transform(), clip_on=False)
    scale = "mushra" if names == ["mushra"] else "odg"
    axes.set(ylabel=scale, ylim=(-4, 104) if scale == "mushra" else (-4.2, 0.4))
    axes.set_title(f"Grade for each second. Largest distortion at {result.worst_at} s.")
    if len(names) > 1:
        axes.legend(loc="lower left", ncols=6, fontsize="x-small")


def _draw_time_map(axes: Axes, time_map: TimeMap, time_range: tuple[float, float]) -> None:
    jumps = np.array([jump[:2] for jump in time_map.jumps]).reshape(-1, 2).T
    times = np.sort(np.concatenate([np.linspace(*time_range, _MAX_COLUMN_COUNT) * SAMPLE_RATE, jumps[0], jumps[0] + 1]))
    delays = time_map.compute_smooth_delay(times) + np.append(0, np.cumsum(jumps[1]))[np.searchsorted(jumps[0], times)]
    axes.plot(times / SAMPLE_RATE, 1000 * delays / SAMPLE_RATE)
    axes.set(ylabel="delay, ms", title=f"Time map. Drift: {1e6 * time_map.drift:.1f} ppm. Jumps: {len(time_map.jumps)}")
    axes.ticklabel_format(axis="y", useOffset=False)


def plot_pair(reference: Path, test: Path, result: Scored, options: Options, path: Path) -> None:
    """Writes the figure. It has the attention mask if a model has attention MOVs, and the time map unless constant.

    Args:
        reference, test: the audio files.
        result: their scores, with a timeline.
        options: those that they were scored with.
        path: the PNG to write.
    """
    time_map = (result.time_map or TimeMap()).convert_sample_rate(SAMPLE_RATE)
    recordings = [Recording(FileSource(file, track=options.track)) for file in (reference, test)]
    pair = AlignedPair(recordings[0], recordings[1], time_map)
    pair.match_response_and_gain(response=options.match_response, gain=options.match_gain)
    has_attention_mask = any(
        name in ATTENTION_MOVS for _, model in options.model_set.members for name in model.mov_names
    )
    frame_values = _compute_frame_quantities(
        pair, FrameQuantities(("noise_to_mask", "attended")[: 1 + has_attention_mask]), options
    )
    channel = int(np.argmax(frame_values["noise_to_mask"].mean(axis=(0, 2))))
    start_seconds = Overlap(pair).start / SAMPLE_RATE
    time_range = start_seconds, start_seconds + len(frame_values["noise_to_mask"]) * HOP_SAMPLES / SAMPLE_RATE

    heights = [1.8] + [3.0] * len(frame_values) + [1.6] * (not time_map.is_constant)
    figure = create_figure(10, 0.6 + sum(heights))
    rows = list(figure.subplots(len(heights), squeeze=False, sharex=True, height_ratios=heights)[:, 0])
    grades = ", ".join(f"{grade} {result.scores[grade]:.2f}" for grade in options.model_set.main_grade_names)
    figure.suptitle(escape_mathtext(f"{test.name} against {reference.name}: {grades}"), wrap=True)
    rows[-1].set(xlabel="seconds of the reference", xlim=time_range)
    _draw_timeline(rows.pop(0), result, options.model_set)
    channel_title = (
        f"{('Left', 'Right')[channel]} {'ear' if pair.reference.layout else 'channel'}, which is the more distorted"
    )
    (axes := rows.pop(0)).set_title(channel_title if pair.channel_count == 2 else "Mono")
    ratio_db = 10 * np.log10(frame_values["noise_to_mask"][:, channel] + 1e-12)
    image = _draw_heatmap(axes, ratio_db, time_range, np.maximum, cmap="RdBu_r", vmin=-20, vmax=20)
    figure.colorbar(image, label="noise-to-mask ratio, dB (red is audible)", extend="both")
    if has_attention_mask:
        (axes := rows.pop(0)).set_title("Attention mask (black): the reference's source is frontal")
        _draw_heatmap(axes, frame_values["attended"][:, 0].astype(np.float32), time_range, np.add, cmap="Greys", vmin=0)
    if not time_map.is_constant:
        _draw_time_map(rows.pop(0), time_map, time_range)
    save_figure(figure, path)
