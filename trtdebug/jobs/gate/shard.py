"""Which samples one machine takes, and in which order."""

from __future__ import annotations

import re
from dataclasses import dataclass

from trtdebug.errors import InputError


@dataclass(frozen=True)
class Shard:
    """Number `place` of `total`, counted from 1. It takes every `total`-th sample."""

    place: int = 1
    total: int = 1

    @classmethod
    def parse(cls, text: str | None) -> Shard:
        if text is None:
            return cls()
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", str(text))
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InputError(f"--shard is {text}, and must be K/N with K from 1 to N, such as 2/4")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.place}/{self.total}"

    def indices(self, samples: int) -> range:
        return range(self.place - 1, samples, self.total)


def spread_first(indices: range, number: int) -> list[int]:
    """`indices`, led by `number` evenly spaced ones, since a folder's first files are often alike."""
    spread = indices[:: max(len(indices) // number, 1)][:number]
    return [*spread, *(index for index in indices if index not in spread)]
