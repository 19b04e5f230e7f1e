import numpy as np
import pytest
import torch
from sklearn.naive_bayes import GaussianNB

from iwax.plots import LayerEERDisplay
from iwax.study import sweep_layers

pytestmark = pytest.mark.filterwarnings("ignore:Tied scores")


def test_a_layer_that_forgets_shows_from_one_pass(extractor, corpus, forward_passes):
    with torch.no_grad():
        extractor.network.encoder.layers[1].final_layer_norm.weight.zero_()
    table = sweep_layers(extractor.transform(corpus.paths), corpus.labels, corpus.speakers)
    assert table["layer"].tolist() == [0, 1, 2]
    assert table["eer"][:2].max() < 0.1 < 0.4 < table["eer"][2]
    assert sum(forward_passes) == len(corpus)
    display = LayerEERDisplay(table=table).plot()
    np.testing.assert_allclose(display.line_.get_ydata(), 100 * table["eer"])


def test_groups_are_held_out_whole(extractor, corpus):
    view = extractor.transform(np.repeat(corpus.paths[:40:2], 4))
    groups = np.arange(80) // 4
    options = {"y": groups % 2, "statistics": ["mean"]}
    leaking, whole = (sweep_layers(view, groups=g, **options)["eer"].mean() for g in (None, groups))
    assert leaking < 0.1 < 0.25 < whole
    assert len(sweep_layers(view, estimator=GaussianNB(), **options)) == 3
