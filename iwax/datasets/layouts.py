"""Where each corpus keeps its lists and audio, as data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from iwax._labels import BONAFIDE, SPOOF

WHOLE = "all"
"""The split of a corpus that has none."""

SPLIT_NAMES = {
    "train": ("train", "training", "trn"),
    "dev": ("dev", "development", "val", "valid", "validation"),
    "eval": ("eval", "evaluation", "test", "testing"),
}
AUDIO_SUFFIXES = (
    *(".aac", ".aif", ".aiff", ".amr", ".au", ".caf", ".flac", ".m4a", ".mp3", ".mp4", ".oga"),
    *(".ogg", ".opus", ".sph", ".w64", ".wav", ".webm", ".wma", ".wv"),
)


@dataclass(frozen=True)
class Split:
    """Places are relative to the root or to a folder directly in it. The first found counts."""

    lists: tuple[str, ...]
    audio: tuple[str, ...] = ()
    """Empty if the audio lies beside the list."""
    enrolment: tuple[str, ...] = ()
    """Beside the list. All that are found count."""


Layouts = Mapping[str, Mapping[str, Split]]


def _asvspoof2019(part: str, kind: str, split: str, name: str) -> Split:
    stem = f"ASVspoof2019.{part}.{kind}.{split}"
    return Split(
        (f"ASVspoof2019_{part}_{kind}_protocols/{stem}.{name}.txt", f"{stem}.{name}.txt"),
        (f"ASVspoof2019_{part}_{split}/flac",),
        (f"{stem}.female.trn.txt", f"{stem}.male.trn.txt"),
    )


_ASVSPOOF5_AUDIO = {"train": ("flac_T",), "dev": ("flac_D",), "eval": ("flac_E_eval", "flac_E")}
_SPOOFCELEB = {"train": "train", "dev": "development", "eval": "evaluation"}

CORPORA: Layouts = {
    **{
        f"asvspoof2019_{part.lower()}": {
            split: _asvspoof2019(part, "cm", split, "trn" if split == "train" else "trl")
            for split in SPLIT_NAMES
        }
        for part in ("LA", "PA")
    },
    **{
        f"asvspoof2021_{part.lower()}": {
            "eval": Split(
                (f"keys/{part}/CM/trial_metadata.txt", f"{part}/CM/trial_metadata.txt"),
                (f"ASVspoof2021_{part}_eval/flac", "flac"),
            )
        }
        for part in ("LA", "DF")
    },
    "asvspoof5": {
        split: Split((f"ASVspoof5.{split}{'' if split == 'train' else '.track_1'}.tsv",), audio)
        for split, audio in _ASVSPOOF5_AUDIO.items()
    },
    "spoofceleb": {
        split: Split((f"metadata/{name}.csv",), (f"flac/{name}",))
        for split, name in _SPOOFCELEB.items()
    },
    "in_the_wild": {WHOLE: Split(("meta.csv",))},
}

TRIALS: Layouts = {
    **{
        f"asvspoof2019_{part.lower()}": {
            split: _asvspoof2019(part, "asv", split, "gi.trl") for split in ("dev", "eval")
        }
        for part in ("LA", "PA")
    },
    "asvspoof5": {
        split: Split(
            tuple(
                f"ASVspoof5.{split}.{name}"
                for name in ("track_2.trial.tsv", "trial.tsv", "trial.txt")
            ),
            _ASVSPOOF5_AUDIO[split],
            tuple(
                f"ASVspoof5.{split}.{name}"
                for name in ("track_2.enroll.tsv", "enroll.tsv", "enroll.txt")
            ),
        )
        for split in ("dev", "eval")
    },
    "spoofceleb": {
        split: Split((f"protocol/sasv_{name}_evaluation_protocol.csv",), (f"flac/{name}",))
        for split, name in _SPOOFCELEB.items()
        if split != "train"
    },
    "voxceleb": {
        split: Split((f"{name}2.txt", f"{name}.txt"), ("wav",))  # the cleaned list comes first
        for split, name in [("o", "veri_test"), ("e", "list_test_all"), ("h", "list_test_hard")]
    },
}


class Folders(NamedTuple):
    """Folders whose WAV files share a label and a speaker. A spoof's folder is its attack."""

    pattern: str
    label: str
    speaker: str


WAVEFAKE = (
    Folders("ljspeech_*", SPOOF, "ljspeech"),
    Folders("common_voices_prompts_*", SPOOF, "ljspeech"),
    Folders("jsut_*gan", SPOOF, "jsut"),
    Folders("LJSpeech-1.1/wavs", BONAFIDE, "ljspeech"),
    Folders("basic5000/wav", BONAFIDE, "jsut"),
)
