import torch
from torch import nn

from iwax.nn.weights import fingerprint


def test_the_fingerprint_reads_parameters_in_torchs_order():
    torch.manual_seed(0)
    shared = nn.Linear(2, 2)
    deep = nn.Sequential(nn.Sequential(shared, nn.Linear(2, 3, bias=False)), nn.Linear(3, 2))
    network = nn.Sequential(deep, nn.Linear(2, 2), shared)
    assert fingerprint(network) == fingerprint(nn.ParameterList(network.parameters()))
