"""The formats of protocols, keys and score files, as data.

Columns have one name across all formats. ``label`` is bona fide or spoof, and ``trial`` is
target, nontarget or spoof. ``score`` is a countermeasure's.
"""

from dataclasses import dataclass

NO_VALUE = "-"
SCORE_COLUMNS = ("score", "asv_score", "sasv_score")
TIME_COLUMNS = ("start", "end", "duration")


@dataclass(frozen=True)
class Format:
    """One kind of text table."""

    name: str
    fields: str
    """The column names, separated by spaces. Under a header they may be in any order.

    A column is recognised by the look of its cells, which its name implies. ``name:kind`` gives
    another kind: ``binary`` (0 or 1), ``file``, ``clip`` (a file or a numbered id) or ``blank``.
    """
    has_header: bool = False
    audio_suffix: str = ""
    """What turns an id into a file name."""

    @property
    def columns(self) -> list[str]:
        """The column names."""
        return [field.partition(":")[0] for field in self.fields.split()]

    @property
    def kinds(self) -> list[str]:
        """The kind of cell in each column."""
        return [field.rpartition(":")[2] for field in self.fields.split()]


HEADER_NAMES = {
    "id": "id utteranceid uttid utt utterance",
    "file": "path filepath audiopath wavpath file filename audiofile audiofilename audio wav",
    "label": "label labels cmlabel key class",
    "trial": "asvlabel",
    "speaker": "speaker spk speakerid",
    "attack": "attack attackid systemid",
    "score": "cmscore score",
    "asv_score": "asvscore",
    "sasv_score": "sasvscore",
    "split": "split partition subset",
    "start": "start starts starttime startseconds onset begin",
    "end": "end ends endtime endseconds stop",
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
CM_2021_PA = Format(
    "ASVspoof 2021 PA",
    "speaker id room microphone distance attacker_room attacker_microphone replay_device "
    "attacker_distance label trim subset",
    audio_suffix=".flac",
)
CM_5 = Format(
    "ASVspoof 5 track 1",
    "speaker id gender codec codec_quality source attacker attack label reserved",
    audio_suffix=".flac",
)
LABELLED = Format("labelled table", "id label", has_header=True)
CM_SPOOFCELEB = Format("SpoofCeleb", "id speaker attack", has_header=True)
# Of two formats that fit a file equally well, the earlier is taken.
LABELLED_LISTS = (
    *(LABELLED, CM_SPOOFCELEB, CM_2019, CM_2021_LA, CM_2021_PA, CM_2021_DF, CM_5),
    Format("plain list", "id label"),
    Format("plain list", "label id"),
    Format("plain list", "id:file label other"),
    Format("plain list", "id:file other label"),
    Format("plain list", "id:clip label:binary"),
    Format("plain list", "label:binary id:file"),
)
UNLABELLED_LISTS = (
    Format("table without labels", "id", has_header=True),
    Format("ASVspoof 2019 without keys", "speaker id environment attack key:blank", False, ".flac"),
    Format("list without labels", "id:clip"),
)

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
TRIALS_VOXCELEB = Format("VoxCeleb trials", "same:binary speaker id")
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

SPAN_LISTS = (
    Format("table of spans", "id start end label", has_header=True),
    Format("table of spans", "id start duration label", has_header=True),
    Format("table of spans", "id start end", has_header=True),
    Format("table of spans", "id start duration", has_header=True),
    Format("RTTM", "type id channel start duration text subtype label confidence lookahead"),
    Format("RTTM", "type id channel start duration text subtype label confidence"),
    Format("list of spans", "id start end label"),
    Format("list of spans", "id start end"),
)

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
"""The formats that are written."""
SCORE_LISTS = (
    SCORE_FILES["asvspoof5_track2"],
    Format("labelled scores", "id score label", has_header=True),
    Format("labelled scores", "id score label"),
    Format("labelled scores", "id label score"),
    Format("labelled scores", "id score label:binary"),
    Format("labelled scores", "id label:binary score"),
    *(format for name, format in SCORE_FILES.items() if name != "asvspoof5_track2"),
)
"""The formats that are read."""
OFFICIAL_HEADER = {
    "speaker": "spk",
    "id": "filename",
    "score": "cm-score",
    "asv_score": "asv-score",
    "sasv_score": "sasv-score",
}
