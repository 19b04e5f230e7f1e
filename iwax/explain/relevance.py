"""Layer-wise relevance propagation and Deep Taylor decomposition, through LSTMs too.

Every rule is a list of terms ``(a, w, scale)``. Input i then gets the sum over terms of
``a[i] * sum_j(w[j, i] * scale[j] * R[j])``, which is one product with the transposed weights.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iwax.nn.spectrogram import SpectrogramNetwork

Terms = list[tuple[Tensor, Tensor, Tensor]]


class Rule(Protocol):
    """How each kind of layer shares relevance out. ``z`` is the layer's output, with its bias."""

    def dense(self, a: Tensor, w: Tensor, z: Tensor) -> Terms:
        """Return the terms of a dense layer."""

    def candidate(self, a: Tensor, w: Tensor, z: Tensor) -> Terms:
        """Return the terms of the layer that makes an LSTM's new cell content."""

    def first(self, a: Tensor, w: Tensor, z: Tensor) -> Terms:
        """Return the terms of the convolution that reads the image."""

    def cell(self, kept: Tensor, added: Tensor) -> tuple[Tensor, Tensor]:
        """Return the shares of the two summands of an LSTM's cell."""


@dataclass(frozen=True)
class Epsilon:
    """LRP's rule, in every layer: in proportion to each input's signed contribution."""

    epsilon: float = 1e-6

    def dense(self, a: Tensor, w: Tensor, z: Tensor) -> Terms:
        """Return the one term."""
        return [(a, w, self._inverse(z))]

    candidate = first = dense

    def cell(self, kept: Tensor, added: Tensor) -> tuple[Tensor, Tensor]:
        """Return each summand over their sum."""
        inverse = self._inverse(kept + added)
        return kept * inverse, added * inverse

    def _inverse(self, z: Tensor) -> Tensor:
        return 1 / torch.where(z >= 0, z + self.epsilon, z - self.epsilon)


@dataclass(frozen=True)
class DeepTaylor:
    """Rules that keep relevance positive and ignore biases."""

    first_layer: str = "zb"

    def dense(self, a: Tensor, w: Tensor, z: Tensor) -> Terms:
        """Return z+: only positive contributions count."""
        pairs = [(a.clamp(min=0), w.clamp(min=0))]
        if (a < 0).any():  # after an LSTM
            pairs.append((a.clamp(max=0), w.clamp(max=0)))
        return _normalized(pairs, F.linear)

    def candidate(self, a: Tensor, w: Tensor, z: Tensor) -> Terms:
        """Return our extension: only contributions with the sign of their sum count."""
        # max(s v, 0) = (|v| + s v) / 2, and the halves cancel.
        unbiased = F.linear(a, w)
        scale = 1 / (F.linear(a.abs(), w.abs()) + unbiased.abs() + 2e-9)
        return [(a.abs(), w.abs(), scale), (a, w, torch.where(unbiased >= 0, scale, -scale))]

    def first(self, a: Tensor, w: Tensor, z: Tensor) -> Terms:
        """Return zB for inputs in [0, 1], or w squared."""
        if self.first_layer == "w2":
            return _normalized([(torch.ones_like(a), w**2)], F.conv2d)
        return _normalized([(a, w.clamp(min=0)), (1 - a, -w.clamp(max=0))], F.conv2d)

    def cell(self, kept: Tensor, added: Tensor) -> tuple[Tensor, Tensor]:
        """Return shares by the summands' sizes."""
        size = kept.abs() + added.abs() + 1e-9
        return kept.abs() / size, added.abs() / size


@torch.no_grad()
def propagate(
    network: SpectrogramNetwork, images: Tensor, rule: Rule, start: Any
) -> tuple[Tensor, Tensor]:
    """Return the images' relevance and their logits. ``start(logits)`` is the logits' relevance."""
    views = zip(network.branches, (images, images.mT), strict=False)
    traces = [_BranchTrace(branch, view) for branch, view in views]
    joined = torch.cat([trace.outputs.flatten(1) for trace in traces], 1)
    before_relu = network.dense(joined)
    logits = network.output(before_relu.relu())

    relevance = _share(rule.dense(before_relu.relu(), network.output.weight, logits), start(logits))
    relevance = _share(rule.dense(joined, network.dense.weight, before_relu), relevance)
    parts = relevance.split([trace.branch.n_outputs for trace in traces], 1)
    first, *second = (trace.back(rule, part) for trace, part in zip(traces, parts, strict=True))
    return first + second[0].mT if second else first, logits


class _BranchTrace:
    """A branch's forward pass, with what the way back needs."""

    def __init__(self, branch: Any, images: Tensor) -> None:
        self.branch, self.images = branch, images
        self.filtered = branch.convolve(images).requires_grad_()
        with torch.enable_grad():
            self.sequence = branch.pool(self.filtered)
        self.outputs = self.sequence if branch.lstm is None else branch.lstm(self.sequence)[0]

    def back(self, rule: Rule, relevance: Tensor) -> Tensor:
        relevance = relevance.reshape(self.outputs.shape)
        if self.branch.lstm is not None:
            relevance = _through_lstm(
                self.branch.lstm, self.sequence, self.outputs, rule, relevance
            )
        # The gradient of pooling gives each window's relevance to its winner, and adds overlaps.
        (relevance,) = torch.autograd.grad(self.sequence, self.filtered, relevance)
        terms = rule.first(self.images[:, None], self.branch.conv.weight, self.filtered)
        return _share(terms, relevance, F.conv_transpose2d)[:, 0]


def _through_lstm(
    lstm: nn.LSTM, inputs: Tensor, outputs: Tensor, rule: Rule, relevance: Tensor
) -> Tensor:
    """Give the gates nothing and the signal all (Arras et al., 2017)."""
    inputs, outputs, relevance = (t.transpose(0, 1) for t in (inputs, outputs, relevance))
    n_units, own = lstm.hidden_size, dict(lstm.named_parameters())
    # With every output known, the gates of all steps are one product.
    both = torch.cat([inputs, F.pad(outputs, (0, 0, 0, 0, 1, -1))], 2)
    weight = torch.cat([own["weight_ih_l0"], own["weight_hh_l0"]], 1)[: 3 * n_units]
    bias = (own["bias_ih_l0"] + own["bias_hh_l0"])[: 3 * n_units] if lstm.bias else None
    admit, forget, candidate = F.linear(both, weight, bias).chunk(3, 2)
    forget, added = forget.sigmoid(), admit.sigmoid() * candidate.tanh()
    cells = [torch.zeros_like(added[0])]
    for step_forget, step_added in zip(forget[:-1], added, strict=False):
        cells.append(torch.addcmul(step_added, step_forget, cells[-1]))

    to_past, to_candidate = rule.cell(forget * torch.stack(cells), added)
    terms = rule.candidate(both, weight[2 * n_units :], candidate)
    terms = [(a, w, scale * to_candidate) for a, w, scale in terms]
    recurrent = [
        (a[..., -n_units:].unbind(), w[:, -n_units:].contiguous(), scale.unbind())
        for a, w, scale in terms
    ]
    of_cells, past_shares = list(relevance), to_past.unbind()
    for step in range(len(of_cells) - 1, 0, -1):
        earlier = torch.addcmul(of_cells[step - 1], of_cells[step], past_shares[step])
        for a, w, scale in recurrent:
            earlier.addcmul_(a[step], (of_cells[step] * scale[step]) @ w)
        of_cells[step - 1] = earlier
    return _share(terms, torch.stack(of_cells))[..., :-n_units].transpose(0, 1)


def _normalized(pairs: list[tuple[Tensor, Tensor]], layer: Any) -> Terms:
    scale: Any = 1 / (sum(layer(a, w) for a, w in pairs) + 1e-9)
    return [(a, w, scale) for a, w in pairs]


def _share(terms: Terms, relevance: Tensor, transposed: Any = torch.matmul) -> Tensor:
    first, *others = (a * transposed(relevance * scale, w) for a, w, scale in terms)
    return sum(others, first)
