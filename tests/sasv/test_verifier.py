import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from iwax import Audio
from iwax.datasets import Corpus, Trials
from iwax.sasv import PrecomputedEmbedder, SpeakerVerifier

RNG = np.random.default_rng(0)
NAMES = [f"{speaker}{take}" for speaker in "abcdefgh" for take in range(5)]
TABLES = [RNG.normal(size=(8, 6)).repeat(5, 0) + RNG.normal(size=(40, 6)) * s for s in (0.4, 0.8)]
EMBEDDERS = [PrecomputedEmbedder(NAMES, table) for table in TABLES]
ENROLMENT = {"a": ["a0"], "b": ["b0", "b1"], "c": ["c0", "c1", "c2"]}
ROWS = [
    (s, c, "target" if c[0] == s else "nontarget") for s in "abc" for c in NAMES[:15] if c[1] > "2"
]
TRIALS = Trials(pd.DataFrame(ROWS, columns=["speaker", "path", "trial"]), enrolment=ENROLMENT)
BACKGROUND = Corpus(pd.DataFrame({"path": NAMES[15:], "speaker": [n[0] for n in NAMES[15:]]}))


def cosine(first, second):
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)


def one_by_one(table, *, center=False, n_nearest=None):
    table = table - center * table[15:].mean(0)
    vectors, cohort = dict(zip(NAMES, table, strict=True)), table[15:].reshape(5, 5, 6).mean(1)

    def score(enrolled, tested):
        plain = cosine(enrolled, tested)
        if n_nearest is None:
            return plain
        sides = [np.sort([cosine(v, c) for c in cohort])[-n_nearest:] for v in (enrolled, tested)]
        return np.mean([(plain - side.mean()) / side.std() for side in sides])

    return np.array(
        [np.mean([score(vectors[e], vectors[c]) for e in ENROLMENT[s]]) for s, c, _ in ROWS]
    )


@pytest.mark.parametrize(("center", "size"), [(False, None), (True, None), (False, 3), (True, 300)])
def test_scores_match_a_plain_loop(center, size):
    verifier = SpeakerVerifier(EMBEDDERS, weights=[3, 1], center=center, cohort_size=size)
    verifier.fit(TRIALS, background=BACKGROUND)
    expected = np.column_stack([one_by_one(t, center=center, n_nearest=size) for t in TABLES])
    np.testing.assert_allclose(verifier.cosine_scores(TRIALS), expected, atol=1e-4)
    fused = (expected - expected.mean(0)) / expected.std(0) @ [0.75, 0.25]
    np.testing.assert_allclose(verifier.decision_function(TRIALS), fused, atol=1e-4)
    assert verifier.decision_function([ROWS[7][1]], ROWS[7][0]) == pytest.approx(fused[7], abs=1e-4)


def test_decisions_and_statistics_of_the_list():
    verifier = SpeakerVerifier(EMBEDDERS[0]).fit(TRIALS)
    assert np.mean(verifier.predict(TRIALS) == TRIALS.labels) > 0.85
    part = verifier.set_params(statistics="per_call").decision_function(TRIALS[:5])
    assert (part.mean(), part.std()) == pytest.approx((0, 1))


def test_each_distinct_clip_is_embedded_once(corpus):
    seen = []

    def embed(waveform):
        seen.append(len(waveform))
        return waveform[:8]

    paths = corpus.paths[:4]
    table = pd.DataFrame({"speaker": [*"aaaabbbb"], "path": [*paths, *paths]})
    SpeakerVerifier(embed).cosine_scores(Trials(table, enrolment={"a": paths[:2], "b": paths[1:3]}))
    assert len(seen) == 4
    clips = RNG.normal(size=(2, 2000))
    verifier = SpeakerVerifier(embed).enrol({1: clips[0]})
    seen.clear()
    scores = verifier.cosine_scores(Audio(clips[[0, 1, 0]], sample_rate=8000), speakers=1)
    assert seen == [4000, 4000]
    assert scores[0] == scores[2] != scores[1]


def test_enrolments_are_replaced_and_kept_apart():
    verifier = SpeakerVerifier(EMBEDDERS[0]).enrol({"a": "h0", "z": ["d0"]})
    verifier.cosine_scores(TRIALS)
    assert verifier.cosine_scores(["h0", "d0"], ["a", "z"]) == pytest.approx(1)
    assert verifier.enrol({"a": ["g0"]}).cosine_scores(["g0", "d0"], ["a", "z"]) == pytest.approx(1)
    twin = clone(verifier)
    assert twin.embedders is verifier.embedders
    assert not hasattr(twin, "enrolled_speakers_")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: v.cosine_scores(["a1"], "zoe"), "'zoe' is not enrolled"),
        (lambda v: v.enrol({"zoe": []}), "enrolment of 'zoe' is empty"),
        (lambda v: v.enrol({}), "enrolment is empty"),
        (lambda v: v.cosine_scores(["x9"], "a"), "no embedding.*'x9'"),
        (lambda v: v.cosine_scores(["a1", "a2"]), "speakers must name"),
        (lambda v: v.cosine_scores("a1", "a"), "Wrap a lone clip"),
        (lambda v: v.decision_function(["a1"], "a"), "Call fit"),
        (lambda v: v.fit(["a1", "b1"], ["yes", "no"], speakers="a"), "y must hold each"),
        (lambda v: v.fit(["a1"], ["target", "nontarget"], speakers="a"), "y must label"),
        (lambda v: v.set_params(embedders=EMBEDDERS[1]), "enrol again"),
        (lambda v: v.set_params(weights=[1, 2]).fit(TRIALS), "weights must"),
        (lambda v: v.set_params(cohort_size=9).fit(TRIALS), "background"),
    ],
)
def test_mistakes_are_named_and_lose_nothing(call, message):
    verifier = SpeakerVerifier(EMBEDDERS[0]).enrol({"a": ["a0"]})
    with pytest.raises((ValueError, TypeError, NotFittedError), match=message):
        call(verifier)
    assert verifier.enrolled_speakers_.tolist() == ["a"]
