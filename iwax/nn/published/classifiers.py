"""Read the settings that a ``transformers`` audio classifier keeps beside its weights."""

import re

from iwax._labels import BONAFIDE, SPOOF, label_meaning
from iwax.nn.frontend import OUTPUT, Config

_MORE_MEANINGS = {
    **dict.fromkeys(["human", "humanvoice", "realvoice"], BONAFIDE),
    **dict.fromkeys(["ai", "aivoice", "aigenerated", "fakevoice"], SPOOF),
}
# Before this release of transformers, the last hidden state had passed the final layer norm.
_FIRST_WITHOUT_FINAL_NORM = (5, 16)


def find_spoof_logit(config: Config, spoof_label: str | int | None) -> int:
    """Return which of the two logits means spoof, or raise unless that is certain."""
    id2label = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    labels = [str(id2label[number]) for number in sorted(id2label)]
    if len(labels) != 2:
        raise ValueError(
            f"It has {len(labels)} label(s), such as {labels[:3]}. Give a classifier of two: "
            "bona fide and spoof."
        )
    if spoof_label is None:
        meanings = [*map(_meaning, labels)]
        if set(meanings) != {BONAFIDE, SPOOF}:
            raise ValueError(
                f"Cannot tell which of its labels {labels} means spoof. Look it up in the model "
                "card, and pass it as spoof_label."
            )
        return meanings.index(SPOOF)
    choices: list[list[object]] = [[*labels], [0, 1], ["0", "1"]]  # a command line gives only text
    for names in choices:
        if names.count(spoof_label) == 1:
            return names.index(spoof_label)
    raise ValueError(f"spoof_label={spoof_label!r} must be one of its labels {labels}, or 0 or 1.")


def list_layers(config: Config, n_layers: int) -> list[int]:
    """Return the states that the head read in the release of ``transformers`` that trained it."""
    if not config.get("use_weighted_layer_sum"):
        return [OUTPUT]
    release = tuple(map(int, re.findall(r"\d+", config.get("transformers_version") or "")))
    return [*range(n_layers), n_layers if release >= _FIRST_WITHOUT_FINAL_NORM else OUTPUT]


def _meaning(label: str) -> str | None:
    word = re.sub("[^a-z]", "", label.lower())
    return label_meaning(word) or _MORE_MEANINGS.get(word)
