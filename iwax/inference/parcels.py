"""Pickle work for another process, so that the same work gives the same bytes."""

import io
import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np
import torch

from iwax.audio import Audio
from iwax.nn.frontend import FrontEnd


def pack(value: object, left_out: Sequence[object] = ()) -> bytes:
    """Pickle a value, but for some objects in it that the receiver has already."""
    file = io.BytesIO()
    try:
        _Packer(file, left_out).dump(value)
    except Exception as error:  # a user's function may hold anything, such as a lock
        raise pickle.PicklingError(str(error)) from error
    return file.getvalue()


def unpack(parcel: bytes, left_out: Sequence[object] = ()) -> Any:
    """Return what :func:`pack` was given, around the receiver's own copies of ``left_out``."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, place: int) -> object:
            return left_out[place]

    return Unpacker(io.BytesIO(parcel)).load()


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, left_out: Sequence[object]) -> None:
        super().__init__(file)
        self.places = {id(value): place for place, value in enumerate(left_out)}

    def persistent_id(self, value: object) -> int | None:
        return self.places.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FrontEnd):  # the network itself does not pickle
            return type(value).from_config, (value.config(), value.network.state_dict())
        if isinstance(value, Audio):  # work is given its windows, and needs only the filters
            return _only_filters, value.filters
        if type(value) is torch.Tensor and value.dtype != torch.bfloat16:
            return torch.as_tensor, (value.numpy(force=True),)  # torch's pickle holds an address
        return super().reducer_override(value)


def _only_filters(*filters: Any) -> Audio:
    return Audio([np.zeros(1)]).with_filters(*filters)
