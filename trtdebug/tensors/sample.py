"""One sample's tensors, as `write_dump` takes them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterator, Mapping, Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.tensors.entries import ROLES, Role


@dataclass(frozen=True)
class Frame:
    """The mappings may be lazy: each value is asked for once, in order, and let go."""

    name: str
    inputs: Mapping[str, np.ndarray]
    outputs: Mapping[str, np.ndarray] = field(default_factory=dict)
    layers: Mapping[str, np.ndarray] = field(default_factory=dict)

    def names(self) -> list[tuple[Role, str]]:
        """A layer that is also an input or an output stands once."""
        ends = {*self.inputs, *self.outputs}  # asking a lazy mapping with `in` may compute the tensor
        layers = [name for name in self.layers if name not in ends]
        sides = zip(ROLES, (self.inputs, self.outputs, layers))
        return [(role, name) for role, side in sides for name in side]

    def tensors(self, roles: Sequence[Role] = ROLES) -> Iterator[tuple[Role, str, np.ndarray]]:
        """Each tensor in C order and little-endian."""
        sides = dict(zip(ROLES, (self.inputs, self.outputs, self.layers)))
        for role, name in self.names():
            if role in roles:
                values = np.asarray(sides[role][name])
                if values.dtype.kind not in "biuf":
                    raise InputError(f"{name}: holds {values.dtype} values, and only numbers can be dumped")
                yield role, name, np.require(values, values.dtype.newbyteorder("<"), "C")
