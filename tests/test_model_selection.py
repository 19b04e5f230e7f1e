import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from iwax.metrics import eer_scorer
from iwax.model_selection import LeaveOneAttackOut, SpeakerKFold

ATTACKS = np.tile(["-", "A01", "-", "A02", "-", "A03"], 10)
LABELS = np.where(ATTACKS == "-", "bonafide", "spoof")
SPEAKERS = np.arange(60) // 6


@pytest.mark.parametrize(
    ("splitter", "groups"), [(SpeakerKFold(5), SPEAKERS), (LeaveOneAttackOut(), ATTACKS)]
)
def test_each_clip_is_tested_once_on_an_unseen_group(splitter, groups):
    folds = list(splitter.split(LABELS, LABELS, groups))
    assert len(folds) == splitter.get_n_splits(groups=groups)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(60))
    for train, test in folds:
        assert set(groups[train]) & set(groups[test]) <= {"-"}
        assert sorted([*train, *test]) == list(range(60))
        assert set(LABELS[train]) == set(LABELS[test]) == {"bonafide", "spoof"}


def test_an_attack_with_its_own_cue_is_missed():
    cue = np.select([ATTACKS == "A03", ATTACKS == "-"], [-0.1, 0], 1)[:, None]
    options = {"groups": ATTACKS, "cv": LeaveOneAttackOut(), "scoring": eer_scorer}
    assert cross_val_score(LogisticRegression(), cue, LABELS, **options).tolist() == [0, 0, -1]


@pytest.mark.parametrize(
    ("splitter", "groups", "message"),
    [
        (SpeakerKFold(), None, "groups=corpus.speakers"),
        (SpeakerKFold(), ["-"] * 60, "no known speaker"),
        (SpeakerKFold(3), np.where(LABELS == "spoof", SPEAKERS, 99), "Too few speakers"),
        (LeaveOneAttackOut(), SPEAKERS, "on the bona fide clips"),
        (LeaveOneAttackOut(), np.where(ATTACKS == "A01", "-", ATTACKS), "on no spoof"),
    ],
)
def test_groups_that_would_leak_are_refused(splitter, groups, message):
    with pytest.raises(ValueError, match=message):
        list(splitter.split(LABELS, LABELS, groups))
