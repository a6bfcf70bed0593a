"""Making a dataset from a folder of sounds for each class."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnrt.base.errors import require
from nnrt.base.folders import staged
from nnrt.data.class_folders import for_each, plan_copies
from nnrt.data.dataset import APPLIED
from nnrt.data.recipe import Recipe
from nnrt.data.splits import DatasetReport, Output, members_of, report_of
from nnrt.data.wav import clips_of, in_16_bits, read_wav, resampled, write_wav

_MOST_PADDING = 4  # times the length of a typical sound
_MOST_CLIPPED = 0.01


class SoundForm(NamedTuple):
    """What every sound is converted to. A 0 means whatever suits most of them."""

    rate: int = 0
    length: int = 0
    channels: int = 0


class _Stored(NamedTuple):
    cells: list[str]  # one for each piece
    is_converted: bool
    lot: float
    energy: float  # the sum of the squares of its samples


def is_sound(path: Path) -> bool:
    return path.suffix.lower() == ".wav"


def make_sound_dataset(
    folder: Path,
    classes: Mapping[str, list[Path]],
    form: SoundForm,
    standardize: bool,
    output: Output,
) -> DatasetReport:
    """A sound that is longer than the form gives several samples, all on one side."""
    names, labels, stems = plan_copies(folder, classes, "sounds", output)
    form = _completed(form, list(stems))
    shape = form.length, form.channels
    with staged(output.folder, "dataset", output.guard) as draft:
        for name in names:
            (draft / "sounds" / name).mkdir(parents=True)
        stored = for_each(list(stems), lambda x: _store(x, draft, stems[x], form, output))
        held = output.held_out([each.lot for each in stored], labels)
        energy = sum(each.energy for each, is_held in zip(stored, held, strict=True) if not is_held)
        counts = [len(each.cells) for each in stored]
        labels, held = np.repeat(labels, counts), np.repeat(held, counts)
        level = float(np.sqrt(energy / (~held).sum() / np.prod(shape))) if standardize else 0
        applied = Recipe(sample_rate=form.rate, sound_shape=shape, sound_level=level or None)
        (draft / "sounds" / APPLIED).write_bytes(applied.serialized())
        cells = [cell for each in stored for cell in each.cells]
        headings = ["x:sound", ";".join(["y:label", *names])]
        files = output.write(draft, headings, lambda i: [cells[i], str(labels[i])], held)
    converted = sum(each.is_converted for each in stored)
    notes = [f"Each sample is {form.length / form.rate:.3g} s at {form.rate:,} Hz"]
    return report_of(names, members_of(labels, len(names)), held, shape, files, converted, notes)


def _completed(form: SoundForm, paths: Sequence[Path]) -> SoundForm:
    def measure(path: Path) -> tuple[int, int, int]:
        samples, rate = read_wav(path.read_bytes())
        require(len(samples), "expected a sound, found no samples")
        return rate, len(samples), samples.shape[1]

    rates, counts, channels = zip(*for_each(paths, measure), strict=True)
    rate = form.rate or Counter(rates).most_common(1)[0][0]
    lengths = (np.array(counts) * rate / rates).round().clip(1)
    longest, typical = int(lengths.max()), int(np.median(lengths))
    require(
        form.length or longest <= _MOST_PADDING * typical,
        f"{paths[lengths.argmax()]} has {longest:,} samples and a typical sound {typical:,}, so "
        f"most would be padding; give the length to cut them to, as in `window={typical}`",
    )
    usual = Counter(channels).most_common(1)[0][0]
    return SoundForm(rate, form.length or longest, form.channels or usual)


def _store(source: Path, draft: Path, stem: str, form: SoundForm, output: Output) -> _Stored:
    samples, rate = read_wav(source.read_bytes())
    require(np.isfinite(samples).all(), "expected finite samples, found NaN or infinity")
    require(
        (share := np.mean((samples < -(2**15)) | (samples > 2**15.0))) <= _MOST_CLIPPED,
        f"{share:.0%} of its samples are outside -1 to 1, and would be cut off; make it quieter",
    )
    clips = in_16_bits(clips_of(resampled(samples, rate, form.rate), (form.length, form.channels)))
    cells = [f"./{stem}_{piece}.wav" for piece in range(len(clips))]
    for cell, clip in zip(cells, clips, strict=True):
        write_wav(draft / cell, clip, form.rate)
    is_converted = (rate, *samples.shape) != form or samples.dtype.kind == "f"
    lot, energy = output.lot(samples.tobytes()), np.square(clips, dtype=np.float64).sum()
    return _Stored(cells, is_converted, lot, float(energy))
