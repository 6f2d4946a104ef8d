"""Cut sound files and sensor logs into the windows that a model takes, one every `--hop` samples or rows.

A converted model records how its calibration samples were cut, so that `run` and `eval` cut theirs alike.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgeport.errors import BadSamples, UnreadableModel
from edgeport.findings import Finding, Observation, rule
from edgeport.graph import Array, Graph, Tensor
from edgeport.graph.states import keeps_own_state, signal_inputs, state_pairs
from edgeport.samples import sound, tables
from edgeport.samples.files import find_files
from edgeport.samples.input_spec import InputSpec
from edgeport.samples.lazy import Lazy
from edgeport.samples.sequences import Recording
from edgeport.text import count, first_few, listed

SUFFIXES = (*sound.SUFFIXES, *tables.SUFFIXES)
METADATA_KEY = "edgeport_windows"
_USUAL_SOUND_RATE = 16_000
_SHORTEST_USUAL_CLIP = 0.25
_FEWEST_FLAT_ROWS = 16
"""A flat input is taken for a window of rows only if it holds this many. Otherwise the column count is likely wrong."""
_RATE_TOLERANCE = 0.15


@dataclass(frozen=True)
class Windowing:
    """How recordings are cut. None and () leave the choice to the files and the model."""

    hop: int | None = None
    sample_rate: float | None = None
    columns: tuple[str, ...] = ()

    @classmethod
    def of(cls, input_spec: InputSpec) -> "Windowing":
        """From the options, or else from the model's record."""
        options = input_spec.options
        try:
            record = json.loads(input_spec.graph.metadata.get(METADATA_KEY, b"{}"))
            return cls(
                options.hop or record.get("hop"),
                options.sample_rate or record.get("sample_rate"),
                options.columns or tuple(record.get("columns", ())),
            )
        except (AttributeError, TypeError, ValueError) as error:
            raise UnreadableModel("The model's record of its windows is damaged.", "Convert it again.") from error

    def to_metadata(self) -> dict[str, bytes]:
        """Empty where there is nothing to record."""
        return {} if self == Windowing() else {METADATA_KEY: json.dumps(asdict(self), separators=(",", ":")).encode()}


@dataclass(frozen=True)
class Windows:
    recordings: list[Recording]
    """One for each file, or for each part of a log between gaps."""
    files: list[Path]
    """The file of each recording."""
    windowing: Windowing
    findings: list[Finding]


def signal_files(path: Path, input_spec: InputSpec, recursive: bool = True) -> list[Path]:
    """The sound files at a path, or else the logs: a CSV file beside recordings lists their labels."""
    if input_spec.takes_pictures:
        return []
    if path.is_file():
        return [path] if path.suffix.lower() in SUFFIXES else []
    return find_files(path, sound.SUFFIXES, recursive) or find_files(path, tables.SUFFIXES, recursive)


def has_state(graph: Graph) -> bool:
    return bool(state_pairs(graph)) or keeps_own_state(graph)


def read_windows(files: Sequence[Path], input_spec: InputSpec, most_values: int | None = None) -> Windows:
    """`files` come from `signal_files`. Sound beyond about `most_values` in all is cut from the recordings' ends."""
    graph, windowing = input_spec.graph, Windowing.of(input_spec)
    tensor, *others = signal_inputs(graph)
    if others:
        raise BadSamples(
            f"{files[0].name} can feed one input, and the model takes {input_spec.describe_inputs()}.",
            "Name each state with --state IN=OUT and each constant with --fix-input NAME=VALUE, or give .npz files.",
        )
    if files[0].suffix.lower() in sound.SUFFIXES:
        return _from_sound(files, graph, tensor, windowing, most_values)
    return _from_logs(files, graph, tensor, windowing, columns_are_given=bool(input_spec.options.columns))


@rule("warning")
def assumed_sample_rate(rate: float) -> Iterator[Observation]:
    """The sound files are not at 16 kHz, the rate of most small models, and nothing says which rate the model takes.

    At a wrong rate every frequency is shifted, so ranges and results are wrong too. edgeport never resamples. State the
    model's rate with `--sample-rate`; a file at any other is then an error.
    """
    if rate != _USUAL_SOUND_RATE:
        yield Observation(
            f"The sound files are at {rate:g} Hz, and most small models take {_USUAL_SOUND_RATE} Hz.",
            f"If the model was trained at {rate:g} Hz, add --sample-rate {rate:g}. Otherwise resample the files.",
        )


@rule("warning")
def assumed_waveform(tensor: Tensor, seconds: float) -> Iterator[Observation]:
    """Sound was fed as it is to an input that may take features.

    The input holds under a quarter of a second of sound, and the model has no state. Keyword spotters with such an
    input take a flattened table of MFCCs or of a spectrogram, and a waveform gives them wrong ranges and results.
    edgeport computes no features. If the model does take a short waveform, `--hop` confirms that.
    """
    if seconds < _SHORTEST_USUAL_CLIP:
        yield Observation(
            f"The input `{tensor.name}` {list(tensor.shape)} was fed the waveform, of which it holds only "
            f"{1000 * seconds:.0f} ms. Most inputs of that size take features, such as MFCCs.",
            "Save the features as .npy files or, if it does take the waveform, confirm that with --hop N.",
        )


@rule("info", always_shown=True)
def assumed_hop(length: int) -> Iterator[Observation]:
    """A streaming model's recordings were cut into windows that do not overlap.

    Some models take a window that repeats the end of the one before: Silero VAD takes 576 samples, of which 512 are
    new. The state only takes its real values if `--hop` is the number of new samples or rows at each step.
    """
    if length > 1:
        yield Observation(
            f"Each step was given {length} new samples, without overlap.",
            "If the firmware's windows overlap, give the number of new samples at each step with --hop.",
        )


@rule("info", always_shown=True)
def assumed_columns(tensor: Tensor, rows: int) -> Iterator[Observation]:
    """The model's input is one flat vector, so its shape does not show how many columns of a log it takes.

    The rows of each window were put end to end, as x, y, z, x, y, z. `--columns` names the columns and their order.
    """
    yield Observation(
        f"The input `{tensor.name}` {list(tensor.shape)} was filled with {rows} rows of {tensor.size // rows} columns, "
        "one row after another.",
        "If it takes other columns, name them with --columns. For another order, save the windows as a .npy file.",
    )


@rule("warning")
def gaps_in_samples(filled: int, gaps: Sequence[str], too_short: Sequence[str]) -> Iterator[Observation]:
    """Sensor logs have missing readings, jumps in time, or too few rows for a window.

    Up to three missing values in a row are interpolated. At a longer run, and where the time column jumps by more than
    2.5 usual steps or goes back, the log is split: no window spans the gap, and a state starts afresh after it.
    """
    facts = [f"{count(filled, 'missing value')} interpolated"] * bool(filled)
    facts += [f"{count(len(gaps), 'gap')} that no window spans, before {first_few(gaps)}"] * bool(gaps)
    facts += [f"no whole window in {first_few(too_short)}"] * bool(too_short)
    if facts:
        yield Observation(
            f"The logs are incomplete: {'; '.join(facts)}.",
            "Nothing, if that is rare on the device. Otherwise fill the gaps as the firmware will.",
            details=(*gaps, *too_short),
        )


def _from_sound(
    files: Sequence[Path], graph: Graph, tensor: Tensor, windowing: Windowing, most_values: int | None
) -> Windows:
    sound.require_waveform(graph, tensor)
    length, _, channels_first = sound.waveform_layout(tensor)
    hop, rate, recordings = windowing.hop or length, windowing.sample_rate, []
    for path in files:
        frames, own_rate = sound.read_sound(path, tensor, max(most_values // len(files), length) if most_values else -1)
        if own_rate != (rate := rate or own_rate):
            raise BadSamples(
                f"{path} has a sample rate of {own_rate} Hz, and "
                f"{'the model takes' if windowing.sample_rate else f'{files[0].name} has'} {rate:g} Hz.",
                "Resample the files to the model's rate, such as with `sox IN -r RATE OUT`.",
            )
        # A stream's buffer starts silent. A clip that is shorter than the window is padded, as in training.
        before = max(length - hop, 0) if has_state(graph) else 0
        frames = np.pad(frames, ((before, max(length - before - len(frames), 0)), (0, 0)))
        recordings.append(Recording.of(path.name, graph, {tensor: _cut(frames, tensor, hop, channels_first)}))
    findings = assumed_sample_rate(rate) if rate and not windowing.sample_rate else []
    findings += assumed_hop(length) if has_state(graph) and not windowing.hop else []
    findings += assumed_waveform(tensor, length / rate) if rate and not (has_state(graph) or windowing.hop) else []
    return Windows(recordings, list(files), Windowing(hop, rate), findings)


def _from_logs(
    files: Sequence[Path], graph: Graph, tensor: Tensor, windowing: Windowing, columns_are_given: bool
) -> Windows:
    recordings, origins, intervals, filled, too_short = [], [], {}, 0, []
    gaps: list[str] = []
    names, length = windowing.columns, 1
    for path in files:
        table = tables.read_table(path)
        columns = _columns(table, tensor, names, columns_are_given)
        if table.has_header or columns_are_given:
            names = tuple(table.names[column] for column in columns)
        length = tensor.size // len(columns)
        # Where each row is a whole sample, its neighbours say nothing of a missing value.
        log = tables.readings(table, columns, fill=length > 1 or has_state(graph))
        filled, gaps = filled + log.filled, gaps + [f"line {line} of {path.name}" for line in log.gaps]
        if log.interval and (length > 1 or has_state(graph)):
            intervals[path] = log.interval
        parts = [part for part in log.stretches if len(part) >= length]
        too_short += [] if parts else [path.name]
        origins += [path] * len(parts)
        channels_first = _sizes(tensor) == [len(columns), length] and length != len(columns)
        for number, part in enumerate(parts, 1):
            steps = _cut(part, tensor, windowing.hop or length, channels_first)
            name = f"part {number} of {path.name}" if len(parts) > 1 else path.name
            recordings.append(Recording.of(name, graph, {tensor: steps}))
    if not recordings:
        raise BadSamples(
            f"The input `{tensor.name}` {list(tensor.shape)} takes {count(length, 'row')} without a gap, and there are "
            f"not so many in {first_few(too_short)}.",
            "Give longer logs, with a row for each reading.",
        )
    _require_one_rate(intervals, windowing.sample_rate)
    findings = gaps_in_samples(filled, gaps, too_short)
    if _is_flat(tensor) and 1 < length < tensor.size and not windowing.columns:
        findings += assumed_columns(tensor, length)
    findings += assumed_hop(length) if has_state(graph) and not windowing.hop else []
    return Windows(recordings, origins, replace(windowing, hop=windowing.hop or length, columns=names), findings)


def _columns(table: tables.Table, tensor: Tensor, names: Sequence[str], are_given: bool) -> list[int]:
    """The columns to read, in the model's order. `names` are the user's, or those of earlier logs."""
    if names and (are_given or table.has_header):
        if missing := [name for name in names if name not in table.names]:
            raise BadSamples(
                f"{table.path} has no column `{missing[0]}`: it has {listed(table.names, 12)}, and the model takes "
                f"{listed(names, 12)}.",
                "Give every log the same header, and name the model's columns with --columns.",
            )
        choices = [[table.names.index(name) for name in names]]
    else:
        # Without a header, a first column that rises may be a reading after all.
        numeric = [column for column in range(len(table.names)) if table.is_numeric(column)]
        choices = [table.reading_columns(), *([] if table.has_header else [numeric])]
    if fitting := next((columns for columns in choices if _takes(tensor, len(columns))), None):
        return fitting
    found = [table.names[column] for column in choices[0]]
    raise BadSamples(
        f"{table.path} has {count(len(found), 'column')} of readings{f' ({listed(found, 12)})' if found else ''}, and "
        f"the input `{tensor.name}` {list(tensor.shape)} takes {min(_row_sizes(tensor))}.",
        "Name the model's columns, in its order, with --columns A,B,C; without a header, by their numbers from 1.",
    )


def _takes(tensor: Tensor, columns: int) -> bool:
    """Whether the input is one row, a window with rows along either axis, or a window's rows end to end."""
    sizes = _sizes(tensor)
    if _is_flat(tensor) and columns and tensor.size % columns == 0:
        return not 1 < tensor.size // columns < _FEWEST_FLAT_ROWS
    return columns == tensor.size or (len(sizes) <= 2 and columns in _row_sizes(tensor))


def _is_flat(tensor: Tensor) -> bool:
    return len(tensor.shape) <= 2 and len(_sizes(tensor)) == 1


def _row_sizes(tensor: Tensor) -> list[int]:
    """The numbers of columns that the shape suggests. [1, 128, 1] is a window of one column."""
    sizes = _sizes(tensor)
    return sizes if len(sizes) > 1 or _is_flat(tensor) else [1, *sizes]


def _sizes(tensor: Tensor) -> list[int]:
    return [size for size in tensor.shape if size != 1] or [1]


def _require_one_rate(intervals: dict[Path, float], rate: float | None) -> None:
    """A time column's unit is not known, so seconds, milliseconds, microseconds and nanoseconds are all tried."""
    for path, interval in intervals.items():
        first = next(iter(intervals))
        ratio = interval * rate if rate else interval / intervals[first]
        if abs(ratio / 1000 ** round(np.log10(ratio) / 3) - 1) > _RATE_TOLERANCE:
            expected = f"the model takes {rate:g} Hz" if rate else f"{first.name} has one every {intervals[first]:g}"
            raise BadSamples(
                f"{path} has another sample rate: by its time column, a row every {interval:g}, where {expected}.",
                "Resample the logs to the rate that the model was trained at.",
            )


def _cut(rows: Array, tensor: Tensor, hop: int, channels_first: bool) -> Sequence[Array]:
    """Windows of [rows, channels] in the input's shape. Rows after the last whole window are left out."""
    windows = sliding_window_view(rows, tensor.size // rows.shape[1], axis=0)[::hop]
    ordered = windows if channels_first else windows.transpose(0, 2, 1)
    return Lazy(range(len(ordered)), lambda index: ordered[index].copy().reshape(tensor.shape))
