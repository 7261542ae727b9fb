"""The result of `vadbench speed`, and its tables. The field names are the keys of its JSON output."""

from pydantic import BaseModel

from vadbench.leaderboard.reports.formats import EMPTY_CELL, TableRow
from vadbench.leaderboard.reports.markdown import escape_text, format_table


class ExecutionModeSpeed(BaseModel):
    """The inference speed and the accuracy of one checkpoint in one execution mode."""

    precision: str
    frames_per_second: float
    peak_memory_mb: float
    auc: float | None = None  # under `standard`
    kappa: float | None = None  # of a classifier, under its protocol


class SpeedBounds(BaseModel):
    """The best speeds that video decoding alone, and the device's matrix throughput alone, would allow."""

    decoding_frames_per_second: float
    arithmetic_frames_per_second: float | None  # None for a method without matrix products
    training_arithmetic_seconds: float
    forward_frames_per_second: float | None = None  # of a plain module's predict_step on ready batches


class MethodSpeed(BaseModel):
    """The speeds of one method on one dataset. The training fields are None for a method that does not train."""

    method: str
    dataset: str
    frames: int
    tuned: ExecutionModeSpeed  # the optimized mode
    plain: ExecutionModeSpeed  # the reference mode
    speedup: float
    score_difference: float  # the maximum between the modes, as a fraction of the reference scores' range
    agree: bool
    training_steps_per_second: float | None
    training_frames_per_second: float | None
    training_peak_memory_mb: float | None
    tracks_frames_per_second: float | None = None  # from 30 people's tracks to classes, for a method that takes tracks
    training_seconds: float | None = None
    limits: SpeedBounds | None = None


class SpeedReport(BaseModel):
    """The speeds of the methods of one suite on one machine."""

    suite: str
    hardware: str
    methods: list[MethodSpeed]

    def format_markdown(self) -> str:
        """Return the inference table and, if a method trains, the training table, as Markdown."""
        paragraphs = [
            format_table([_format_inference_row(speed) for speed in self.methods]),
            "Pairs are optimized / reference mode. "
            f"Suite: {escape_text(self.suite)}. Hardware: {escape_text(self.hardware)}.",
        ]
        if plain_rows := [row for speed in self.methods if (row := _format_plain_module_row(speed))]:
            paragraphs.append(format_table(plain_rows))
        if training_rows := [_format_training_row(speed) for speed in self.methods if speed.training_steps_per_second]:
            paragraphs.append(format_table(training_rows))
        track_rates = {speed.method: rate for speed in self.methods if (rate := speed.tracks_frames_per_second)}
        if track_rates:
            rates = ", ".join(f"{escape_text(method)} {rate:,.0f}" for method, rate in track_rates.items())
            paragraphs.append(f"Frames/s from the tracks of 30 people to classes: {rates}.")
        return "\n\n".join(paragraphs)


def _format_inference_row(speed: MethodSpeed) -> TableRow:
    modes = speed.tuned, speed.plain
    limits = speed.limits
    return {
        "Method": speed.method,
        "Dataset": speed.dataset,
        "Frames/s": " / ".join(f"{mode.frames_per_second:,.0f}" for mode in modes),
        "Speedup": f"{speed.speedup:.1f}x",
        "Decoding alone": _format_optional(limits.decoding_frames_per_second if limits else None, ",.0f"),
        "Arithmetic alone": _format_optional(limits.arithmetic_frames_per_second if limits else None, ",.0f"),
        "AUC or Kappa": " / ".join(map(_format_accuracy, modes)),
        "Scores agree": f"{'yes' if speed.agree else 'NO'}, within {speed.score_difference:.2%}",
        "Peak MB": " / ".join(f"{mode.peak_memory_mb:,.0f}" for mode in modes),
    }


def _format_plain_module_row(speed: MethodSpeed) -> TableRow | None:
    """Compare the stream with the module's own forward passes plus decoding. Return None for any other method."""
    if speed.limits is None or speed.limits.forward_frames_per_second is None:
        return None
    bound = 1 / (1 / speed.limits.forward_frames_per_second + 1 / speed.limits.decoding_frames_per_second)
    return {
        "Plain module": speed.method,
        "Dataset": speed.dataset,
        "Frames/s": f"{speed.tuned.frames_per_second:,.0f}",
        "Forward passes alone": f"{speed.limits.forward_frames_per_second:,.0f}",
        "Forward passes and decoding": f"{bound:,.0f}",
        "Times that bound": f"{bound / speed.tuned.frames_per_second:.2f}",
    }


def _format_training_row(speed: MethodSpeed) -> TableRow:
    limits = speed.limits
    return {
        "Training": speed.method,
        "Dataset": speed.dataset,
        "Training steps (s)": _format_optional(speed.training_seconds, ",.1f"),
        "Arithmetic alone (s)": _format_optional(limits.training_arithmetic_seconds if limits else None, ",.1f"),
        "Steps/s": _format_optional(speed.training_steps_per_second, ".1f"),
        "Frames/s": _format_optional(speed.training_frames_per_second, ",.0f"),
        "Peak MB": _format_optional(speed.training_peak_memory_mb, ",.0f"),
    }


def _format_accuracy(mode: ExecutionModeSpeed) -> str:
    return f"{mode.kappa or 0:.3f}" if mode.auc is None else f"{100 * mode.auc:.2f}"


def _format_optional(value: float | None, format_spec: str) -> str:
    return format(value, format_spec) if value else EMPTY_CELL
