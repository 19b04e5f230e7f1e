"""AASIST's graph back-end. Attribute names are those of the published checkpoints."""

from functools import partial, reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _attention_vector(width: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_normal_(torch.empty(width, 1)))


class _NodeAttention(nn.Module):
    """What both kinds of attention do to the nodes of a complete graph."""

    def __init__(self, width: int, out_width: int, temperature: float, selu: bool = True) -> None:
        super().__init__()
        self.temperature, self.selu = temperature, selu
        self.att_proj = nn.Linear(width, out_width)
        self.proj_with_att = nn.Linear(width, out_width)
        self.proj_without_att = nn.Linear(width, out_width)
        self.bn = nn.BatchNorm1d(out_width)

    def _edges(self, nodes: Tensor) -> Tensor:
        return self.att_proj(nodes[:, :, None] * nodes[:, None]).tanh()

    def _update(self, nodes: Tensor, edge_scores: Tensor) -> Tensor:
        neighbours = (edge_scores / self.temperature).softmax(-1) @ nodes
        nodes = self.proj_with_att(neighbours) + self.proj_without_att(nodes)
        nodes = self.bn(nodes.flatten(0, 1)).view_as(nodes)
        return F.selu(nodes) if self.selu else nodes


class GraphAttention(_NodeAttention):
    """Attention among nodes of one type, of shape (batch, n_nodes, width)."""

    def __init__(self, width: int, out_width: int) -> None:
        super().__init__(width, out_width, temperature=2)
        self.att_weight = _attention_vector(out_width)

    def forward(self, nodes: Tensor) -> Tensor:
        """Return the updated nodes."""
        nodes = F.dropout(nodes, 0.2, self.training)
        return self._update(nodes, (self._edges(nodes) @ self.att_weight)[..., 0])


class StackingAttention(_NodeAttention):
    """Attention among temporal and spectral nodes, and from a master node to all of them."""

    def __init__(self, width: int, out_width: int, *, selu: bool = True) -> None:
        super().__init__(width, out_width, temperature=100, selu=selu)
        self.proj_type1, self.proj_type2 = nn.Linear(width, width), nn.Linear(width, width)
        self.att_weight11, self.att_weight12, self.att_weight22, self.att_weightM = (
            _attention_vector(out_width) for _ in range(4)
        )
        self.att_projM, self.proj_with_attM, self.proj_without_attM = (
            nn.Linear(width, out_width) for _ in range(3)
        )

    def forward(self, temporal: Tensor, spectral: Tensor, master: Tensor) -> list[Tensor]:
        """Return the three inputs, updated."""
        sizes = [temporal.shape[1], spectral.shape[1]]
        nodes = torch.cat([self.proj_type1(temporal), self.proj_type2(spectral)], 1)
        nodes = F.dropout(nodes, 0.2, self.training)

        master_scores = self.att_projM(nodes * master).tanh() @ self.att_weightM / self.temperature
        master = self.proj_with_attM(master_scores.softmax(1).mT @ nodes) + self.proj_without_attM(
            master
        )

        # An edge's vector depends on how many of its two ends are spectral.
        is_spectral = (torch.arange(sum(sizes), device=nodes.device) >= sizes[0]).long()
        vectors = torch.cat([self.att_weight11, self.att_weight12, self.att_weight22], 1)
        kinds = F.one_hot(is_spectral[:, None] + is_spectral, 3)
        edge_scores = (self._edges(nodes) @ vectors * kinds).sum(-1)
        return [*self._update(nodes, edge_scores).split(sizes, 1), master]


class GraphPool(nn.Module):
    """Keep the best share of the nodes, best first, each scaled by its score."""

    def __init__(self, width: int, ratio: float) -> None:
        super().__init__()
        self.proj, self.ratio = nn.Linear(width, 1), ratio

    def forward(self, nodes: Tensor) -> Tensor:
        """Return the kept nodes."""
        scores = self.proj(F.dropout(nodes, 0.3, self.training)).float().sigmoid()
        best = scores.topk(max(1, int(nodes.shape[1] * self.ratio)), dim=1).indices
        return (nodes * scores).gather(1, best.expand(-1, -1, nodes.shape[2]))


class GraphBackend(nn.Module):
    """From spectral and temporal nodes to two logits: spoof, then bona fide.

    A subclass is an encoder: it makes the nodes. ``ratios`` are the shares kept of the spectral
    nodes, of the temporal ones, and of both between the stacking layers.
    """

    branches = "12"
    stacks_with_selu = True

    def __init__(self, n_spectral: int, width: int, ratios: tuple[float, float, float]) -> None:
        super().__init__()
        self.pos_S = nn.Parameter(torch.randn(1, n_spectral, width))
        self.GAT_layer_S, self.pool_S = GraphAttention(width, width), GraphPool(width, ratios[0])
        self.GAT_layer_T, self.pool_T = GraphAttention(width, width), GraphPool(width, ratios[1])
        stacking = partial(StackingAttention, selu=self.stacks_with_selu)
        for branch in self.branches:
            self.register_parameter(f"master{branch}", nn.Parameter(torch.randn(1, 1, width)))
            self.add_module(f"HtrgGAT_layer_ST{branch}1", stacking(width, 32))
            self.add_module(f"pool_hS{branch}", GraphPool(32, ratios[2]))
            self.add_module(f"pool_hT{branch}", GraphPool(32, ratios[2]))
            self.add_module(f"HtrgGAT_layer_ST{branch}2", stacking(32, 32))
        self.out_layer = nn.Linear(5 * 32, 2)

    def nodes(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return spectral and temporal nodes, each of shape (batch, width, n_nodes)."""
        raise NotImplementedError

    def embed(self, inputs: Tensor) -> Tensor:
        """Return embeddings of shape (batch, 160)."""
        spectral, temporal = self.nodes(inputs)
        spectral = self.pool_S(self.GAT_layer_S(spectral.mT + self.pos_S))
        temporal = self.pool_T(self.GAT_layer_T(temporal.mT))
        branches = (self._branch(branch, temporal, spectral) for branch in self.branches)
        temporal, spectral, master = (
            reduce(torch.maximum, versions) for versions in zip(*branches, strict=True)
        )
        summaries = [(nodes.abs().amax(1), nodes.mean(1)) for nodes in (temporal, spectral)]
        return torch.cat([*summaries[0], *summaries[1], master[:, 0]], 1)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return logits of shape (batch, 2)."""
        return self.out_layer(F.dropout(self.embed(inputs), 0.5, self.training))

    def _branch(self, branch: str, temporal: Tensor, spectral: Tensor) -> list[Tensor]:
        first, pool_temporal, pool_spectral, second = (
            self.get_submodule(name.format(branch))
            for name in ["HtrgGAT_layer_ST{}1", "pool_hT{}", "pool_hS{}", "HtrgGAT_layer_ST{}2"]
        )
        temporal, spectral, master = first(temporal, spectral, getattr(self, f"master{branch}"))
        pooled = [pool_temporal(temporal), pool_spectral(spectral), master]
        return [
            F.dropout(before + change, 0.2, self.training)
            for before, change in zip(pooled, second(*pooled), strict=True)
        ]
