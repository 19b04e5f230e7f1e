"""The formats of protocols, keys and score files, as data.

Columns have one name across all formats. ``label`` is bona fide or spoof, and ``trial`` is
target, nontarget or spoof. ``score`` is a countermeasure's.
"""

from dataclasses import dataclass

NO_VALUE = "-"
SCORE_COLUMNS = ("score", "asv_score", "sasv_score")


@dataclass(frozen=True)
class Format:
    """One kind of text table."""

    name: str
    fields: str
    """The column names, separated by spaces. Under a header they may be in any order."""
    has_header: bool = False
    audio_suffix: str = ""
    """What turns an id into a file name."""

    @property
    def columns(self) -> list[str]:
        """The column names."""
        return self.fields.split()


HEADER_NAMES = {
    "id": "id utteranceid uttid utt utterance",
    "file": "path filepath audiopath wavpath file filename audiofile audiofilename audio wav",
    "label": "label cmlabel key class",
    "trial": "asvlabel",
    "speaker": "speaker spk speakerid",
    "attack": "attack attackid systemid",
    "score": "cmscore score",
    "asv_score": "asvscore",
    "sasv_score": "sasvscore",
    "split": "split partition subset",
}
"""What a header may call each column, best first, ignoring case and punctuation.

Without an id, the file is the id.
"""

CM_2019 = Format("ASVspoof 2019", "speaker id environment attack label", audio_suffix=".flac")
CM_2021_LA = Format(
    "ASVspoof 2021 LA", "speaker id codec transmission attack label trim subset", False, ".flac"
)
CM_2021_DF = Format(
    "ASVspoof 2021 DF",
    "speaker id compression source attack label trim subset vocoder task team genders language",
    audio_suffix=".flac",
)
CM_5 = Format(
    "ASVspoof 5 track 1",
    "speaker id gender codec codec_quality source attacker attack label reserved",
    audio_suffix=".flac",
)
LABELLED = Format("labelled table", "id label", has_header=True)
CM_SPOOFCELEB = Format("SpoofCeleb", "id speaker attack", has_header=True)
CLIP_LISTS = (LABELLED, CM_SPOOFCELEB, CM_2019, CM_2021_LA, CM_2021_DF, CM_5)

TRIALS_2019_LA = Format("ASVspoof 2019 LA trials", "speaker id attack trial", audio_suffix=".flac")
TRIALS_2019_PA = Format(
    "ASVspoof 2019 PA trials", "speaker id environment attack trial", audio_suffix=".flac"
)
TRIALS_2021_LA = Format(
    "ASVspoof 2021 LA trials", "speaker id codec transmission attack trial trim subset"
)
# As wide as the PA list. Its gender column tells it apart.
TRIALS_5 = Format("ASVspoof 5 track 2", "speaker id gender attack trial", audio_suffix=".flac")
KEYS_5_TRACK_2 = Format("ASVspoof 5 track 2 keys", "speaker id trial", has_header=True)
TRIALS_BY_PATH = Format("SpoofCeleb or Kaldi trials", "speaker id trial")
TRIALS_VOXCELEB = Format("VoxCeleb trials", "same speaker id")
TRIAL_LISTS = (
    KEYS_5_TRACK_2,
    TRIALS_2019_LA,
    TRIALS_5,
    TRIALS_2019_PA,
    TRIALS_2021_LA,
    TRIALS_BY_PATH,
    TRIALS_VOXCELEB,
)
ENROLMENT = Format("enrolment list", "speaker ids")

SCORE_FILES = {
    "asvspoof5_track2": Format(
        "ASVspoof 5 track 2 scores", "speaker id score asv_score sasv_score", has_header=True
    ),
    "asvspoof5": Format("ASVspoof 5 track 1 scores", "id score", has_header=True),
    "asvspoof2021": Format("ASVspoof 2021 scores", "id score"),
    "asvspoof2019": Format("ASVspoof 2019 scores", "id attack label score"),
    "asvspoof2019_asv": Format("ASVspoof 2019 ASV scores", "attack trial asv_score"),
    "asvspoof2021_asv": Format("ASVspoof 2021 ASV scores", "speaker id asv_score"),
    "adcf_package": Format("a-DCF package scores", "speaker id sasv_score trial"),
}
OFFICIAL_HEADER = {
    "speaker": "spk",
    "id": "filename",
    "score": "cm-score",
    "asv_score": "asv-score",
    "sasv_score": "sasv-score",
}
