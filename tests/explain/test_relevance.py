"""The relevance engine on small float64 networks, against independent oracles."""

import pytest
import torch
import torch.nn.functional as F
from captum.attr import LRP
from torch import nn

from iwax.explain.relevance import DeepTaylor, Epsilon, propagate
from iwax.nn.spectrogram import ARCHITECTURES, SpectrogramNetwork

FIRST_LOGIT = torch.tensor([1.0, 0.0], dtype=torch.float64)
each_architecture = pytest.mark.parametrize("architecture", ARCHITECTURES)


def make(architecture, *, bias=True, pool_stride=1):
    torch.manual_seed(0)
    sizes = {"n_filters": 3, "lstm_units": 5, "dense_units": 40, "pool_stride": pool_stride}
    network = SpectrogramNetwork(architecture, (9, 13), bias=bias, **sizes).double()
    return network, torch.rand(4, 9, 13, dtype=torch.float64)


def lrp(network, images):
    return propagate(network, images, Epsilon(1e-12), lambda logits: logits * FIRST_LOGIT)


def with_detached_gates(network, images):
    """Replay the network as a function that is linear in its input and its biases."""

    def tanh(values):
        return values * (values.tanh() / values).detach().nan_to_num(1)

    outputs = []
    for branch, image in zip(network.branches, (images, images.mT), strict=False):
        pooled = F.max_pool2d(branch.conv(image[:, None]).relu(), 2, branch.pool_stride)
        steps, lstm = pooled.permute(3, 0, 2, 1).flatten(2), branch.lstm
        if lstm is None:
            outputs += steps
            continue
        hidden = cell = torch.zeros(len(images), lstm.hidden_size, dtype=torch.float64)
        for step in steps:
            gates = step @ lstm.weight_ih_l0.T + hidden @ lstm.weight_hh_l0.T
            i, f, g, o = (gates + lstm.bias_ih_l0 + lstm.bias_hh_l0 if lstm.bias else gates).chunk(
                4, 1
            )
            cell = f.sigmoid().detach() * cell + i.sigmoid().detach() * tanh(g)
            hidden = o.sigmoid().detach() * tanh(cell)
            outputs.append(hidden)
    return network.output(network.dense(torch.cat(outputs, 1)).relu())


@each_architecture
@pytest.mark.parametrize("pool_stride", [1, 2])
def test_lrp_without_biases_adds_up_to_the_logit(architecture, pool_stride):
    network, images = make(architecture, bias=False, pool_stride=pool_stride)
    relevance, logits = lrp(network, images)
    torch.testing.assert_close(logits, network(images))
    torch.testing.assert_close(relevance.sum((1, 2)), logits[:, 0], atol=1e-8, rtol=0)


@each_architecture
@pytest.mark.parametrize("bias", [False, True])
def test_lrp_is_gradient_times_input_with_detached_gates(architecture, bias):
    network, images = make(architecture, bias=bias)
    relevance, logits = lrp(network, images)
    replayed = with_detached_gates(network, images.requires_grad_())
    torch.testing.assert_close(replayed, logits)
    replayed[:, 0].sum().backward()
    torch.testing.assert_close(relevance, images.grad * images, atol=1e-8, rtol=0)
    absorbed = sum((p * p.grad).sum() for name, p in network.named_parameters() if "bias" in name)
    assert (abs(absorbed) > 1e-3) == bias
    torch.testing.assert_close(relevance.sum() + absorbed, logits[:, 0].sum())


def test_lrp_of_the_cnn_is_captums():
    class Plain(nn.Module):
        def __init__(self):
            super().__init__()
            self.stage = nn.Sequential(network.branches[0].conv, nn.ReLU(), nn.MaxPool2d(2, 1))
            self.head = nn.Sequential(network.dense, nn.ReLU(), network.output)

        def forward(self, images):
            return self.head(self.stage(images).permute(0, 3, 2, 1).flatten(1))

    network, images = make("cnn")
    relevance, _ = lrp(network, images)
    expected = LRP(Plain()).attribute(images[:, None].requires_grad_(), target=0)
    torch.testing.assert_close(relevance, expected[:, 0], atol=1e-7, rtol=0)


@each_architecture
@pytest.mark.parametrize("first_layer", ["zb", "w2"])
def test_deep_taylor_gives_shares(architecture, first_layer):
    network, images = make(architecture, bias=False)
    shares, _ = propagate(network, images, DeepTaylor(first_layer), lambda _: FIRST_LOGIT)
    assert shares.min() > -1e-15
    assert shares.sum((1, 2)).tolist() == pytest.approx([1] * 4, abs=1e-4)


@pytest.mark.parametrize("kind", ["dense", "candidate"])
def test_deep_taylors_rules_match_their_definitions(kind):
    torch.manual_seed(0)
    a, w = torch.randn(1, 7, dtype=torch.float64), torch.randn(4, 7, dtype=torch.float64)
    signs = (a @ w.T).sign().T if kind == "candidate" else 1
    expected = (signs * a * w).clamp(min=0)
    terms = getattr(DeepTaylor(), kind)(a, w, None)
    found = sum(part * weight * scale.T for part, weight, scale in terms)
    torch.testing.assert_close(found, expected / expected.sum(1, keepdim=True))


def test_the_first_layer_rules_match_their_definitions():
    torch.manual_seed(0)
    a, w = torch.rand(1, 1, 3, 3), torch.randn(1, 1, 3, 3)
    for name, expected in {"zb": a * w - w.clamp(max=0), "w2": w**2}.items():
        found = sum(part * weight * s for part, weight, s in DeepTaylor(name).first(a, w, None))
        torch.testing.assert_close(found, expected / expected.sum())
