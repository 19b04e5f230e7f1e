"""Where each corpus keeps its lists and audio, as data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from iwax._labels import BONAFIDE, SPOOF

WHOLE = "all"
"""The split of a corpus that has none."""

SPLIT_NAMES = {
    "train": ("train", "training", "trn"),
    "dev": ("dev", "devel", "development"),
    "val": ("val", "valid", "validation"),
    "eval": ("eval", "evaluation"),
    "test": ("test", "testing"),
}
STAND_INS = {"dev": ("val",), "val": ("dev",), "eval": ("test", WHOLE), "test": ("eval", WHOLE)}
"""What a split's name means in a corpus that has no split of that name."""

AUDIO_SUFFIXES = (
    *(".aac", ".ac3", ".aif", ".aifc", ".aiff", ".amr", ".ape", ".au", ".awb", ".caf", ".dts"),
    *(".eac3", ".flac", ".g722", ".gsm", ".m4a", ".m4b", ".m4r", ".mka", ".mp2", ".mp3", ".mpc"),
    *(".mpga", ".oga", ".ogg", ".opus", ".ra", ".rf64", ".snd", ".sph", ".spx", ".tta", ".voc"),
    *(".w64", ".wav", ".wave", ".weba", ".wma", ".wv"),
    *(".3g2", ".3ga", ".3gp", ".3gpp", ".asf", ".avi", ".f4v", ".flv", ".m2ts", ".m4v", ".mkv"),
    *(".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".rm", ".ts", ".vob", ".webm"),
    ".wmv",
)
_AUDIO_SUFFIX_SET = frozenset(AUDIO_SUFFIXES)
SIDECAR_SUFFIXES = (
    *(".csv", ".db", ".html", ".ini", ".jpeg", ".jpg", ".json", ".jsonl", ".lab", ".md", ".npy"),
    *(".pdf", ".png", ".srt", ".textgrid", ".tsv", ".txt", ".vtt", ".xml", ".yaml", ".yml"),
)
"""Files that lie beside audio, and are passed over without a word."""


def has_audio_suffix(name: str) -> bool:
    """Tell whether a name ends in the suffix of audio, or of video that may hold some."""
    return name[name.rfind(".") :].lower() in _AUDIO_SUFFIX_SET


def without_suffix(name: str) -> str:
    """Return a name without its audio suffix. Any other dot is part of the name."""
    return name.rpartition(".")[0] if has_audio_suffix(name) else name


@dataclass(frozen=True)
class Split:
    """Places are relative to the root or to a folder up to two levels below it."""

    lists: tuple[str, ...]
    """The first that is found counts."""
    audio: tuple[str, ...] = ()
    """All that are found count. Empty if the audio lies beside the list."""
    enrolment: tuple[str, ...] = ()
    """Beside the list. All that are found count."""


Layouts = Mapping[str, Mapping[str, Split]]


def _flac_or_wav(*folders: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{codec}" for folder in folders for codec in ("flac", "wav"))


def _asvspoof2021(lists: tuple[str, ...], *parts: str) -> dict[str, Split]:
    audio = _flac_or_wav(*(f"ASVspoof2021_{part}_eval" for part in parts))
    return {"eval": Split(lists, (*audio, "flac"))}


def _asvspoof2019(part: str, kind: str, split: str, name: str) -> Split:
    stem = f"ASVspoof2019.{part}.{kind}.{split}"
    return Split(
        (f"ASVspoof2019_{part}_{kind}_protocols/{stem}.{name}.txt", f"{stem}.{name}.txt"),
        _flac_or_wav(f"ASVspoof2019_{part}_{split}"),
        (f"{stem}.female.trn.txt", f"{stem}.male.trn.txt"),
    )


_ASVSPOOF5_AUDIO = {"train": ("flac_T",), "dev": ("flac_D",), "eval": ("flac_E_eval", "flac_E")}
_PARTS_2021 = ("LA", "PA", "DF")
_VOXCELEB_AUDIO = ("wav", "vox1_dev_wav", "vox1_test_wav")
_SPOOFCELEB = {"train": "train", "dev": "development", "eval": "evaluation"}

CORPORA: Layouts = {
    **{
        f"asvspoof2019_{part.lower()}": {
            split: _asvspoof2019(part, "cm", split, "trn" if split == "train" else "trl")
            for split in ("train", "dev", "eval")
        }
        for part in ("LA", "PA")
    },
    **{
        f"asvspoof2021_{part.lower()}": _asvspoof2021(
            (f"keys/{part}/CM/trial_metadata.txt", f"{part}/CM/trial_metadata.txt"), part
        )
        for part in _PARTS_2021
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

FALLBACKS: tuple[Layouts, ...] = (
    # The first release of the 2021 keys, whose path does not say which part they are for.
    {"asvspoof2021": _asvspoof2021(("keys/CM/trial_metadata.txt",), *_PARTS_2021)},
    # The lists without labels that come with the audio.
    {
        f"asvspoof2021_{part.lower()}": _asvspoof2021(
            (f"ASVspoof2021.{part}.cm.eval.trl.txt",), part
        )
        for part in _PARTS_2021
    },
)
"""Tried in turn where none of ``CORPORA`` is found."""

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
        split: Split((f"{name}2.txt", f"{name}.txt"), _VOXCELEB_AUDIO)  # the cleaned list first
        for split, name in [("o", "veri_test"), ("e", "list_test_all"), ("h", "list_test_hard")]
    },
}


class Folders(NamedTuple):
    """Folders whose audio files share a label and a speaker. A spoof's folder is its attack."""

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
