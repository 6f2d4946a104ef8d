"""Match a data set's labels to a model's classes: by name where both have names, else by number."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from edgeport.errors import BadSamples
from edgeport.findings import Finding
from edgeport.samples import checks, data_yaml
from edgeport.samples.files import read_text
from edgeport.samples.labels.scenes import Numbering
from edgeport.text import first_few


def read_names(path: Path) -> tuple[str, ...]:
    """Class names in order, from a `data.yaml` or from a text file with one on each line."""
    if path.suffix.lower() in data_yaml.SUFFIXES:
        return tuple(name for _, name in sorted(data_yaml.DataYaml.read(path).names.items()))
    return tuple(line.strip() for line in read_text(path).splitlines() if line.strip())


def match_classes(
    used: Collection[int],
    names: Mapping[int, str],
    numbering: Numbering,
    model_names: Sequence[str],
    model_ids: Sequence[int] | None = None,
) -> tuple[dict[int, int], list[Finding]]:
    """The model's class for each of the `used` labels that it has one for.

    `model_ids` are the classes' numbers in training, if the model has kept only some.
    """
    by_name = {_plain(name): index for index, name in enumerate(model_names) if not name.isdecimal()}
    matched = {label: by_name[_plain(name)] for label, name in names.items() if _plain(name) in by_name}
    by_number = {number: index for index, number in enumerate(model_ids or range(len(model_names)))}
    count = len(model_names)
    counts = None
    if not matched:
        counts = (
            (len(names), count) if numbering == "model" and not model_ids and len(names) not in (0, count) else None
        )
        numbers = _numbers(used, names, numbering, None if model_ids else count)
        matched = {label: by_number[number] for label, number in numbers.items() if number in by_number}
    elif len(names) == count and all(matched.get(label, rank) == rank for rank, label in enumerate(sorted(names))):
        # The same list with a few other spellings, such as "motorbike" and "motorcycle".
        matched = {label: rank for rank, label in enumerate(sorted(names))}

    matched = {label: matched[label] for label in sorted(used) if label in matched}
    unmatched = [names.get(label, str(label)) for label in sorted(used) if label not in matched]
    if not matched:
        raise BadSamples(
            f"None of the labels ({first_few(unmatched)}) is a class of the model ({first_few(model_names)}).",
            "Use the data that the model was made for, or list its classes, one on a line, with --names FILE.",
        )
    renamed = [
        f"{names[label]} as {model_names[index]}"
        for label, index in matched.items()
        if by_name and not names.get(label, "0").isdecimal() and _plain(names[label]) != _plain(model_names[index])
    ]
    return matched, checks.unmatched_classes([] if model_ids else unmatched, renamed, counts)


def _numbers(
    used: Collection[int], names: Mapping[int, str], numbering: Numbering, count: int | None
) -> dict[int, int]:
    """Each label's class number in training; empty if it cannot be inferred."""
    if numbering == "model":
        return {label: label for label in used}
    if count in (None, len(names)):
        return {label: rank for rank, label in enumerate(sorted(names))}
    if numbering == "alphabet" or count is None:
        return {}
    # Ids count from 1 with gaps, and a model may keep the gaps, and a class 0 for the background too.
    first = 0 if min(used) == 0 or max(names, default=0) == count - 1 else 1
    return {label: label - first for label in used} if max(used) - first < count else {}


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()
