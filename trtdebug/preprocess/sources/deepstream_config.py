"""An nvinfer or nvdspreprocess config, INI or YAML, as its keys and their lines."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence, TypeVar

from trtdebug.errors import InputError
from trtdebug.files import PathLike, read_text
from trtdebug.preprocess import settings
from trtdebug.preprocess.sources.deepstream_keys import NVDSPREPROCESS_ONLY, known_keys
from trtdebug.preprocess.sources.parsing import YAML_SUFFIXES, check_config_size, parse_yaml
from trtdebug.preprocess.sources.source import blaming

T = TypeVar("T")

MAX_KEYS = 5000

_MODEL_KEYS = ("onnx-file", "uff-file", "proto-file", "model-file", "tlt-encoded-model")
_PRECISIONS = ("tf32", "int8", "fp16", "int8+fp16")  # network-mode 0 leaves TF32 on


@dataclass(frozen=True)
class Entry:
    group: str
    key: str
    value: str
    line: int


@dataclass(frozen=True)
class DeepStreamConfig:
    """The getters take a key of `group`, use the last of repeated keys, and name the line of a bad value."""

    path: Path
    entries: tuple[Entry, ...]

    @property
    def plugin(self) -> str:
        own = any(e.group == "user-configs" or e.key in NVDSPREPROCESS_ONLY for e in self.entries)
        return "nvdspreprocess" if own and not (self.model_file or self.engine_file) else "nvinfer"

    @property
    def model_file(self) -> Path | None:
        return next(filter(None, map(self.file, _MODEL_KEYS)), None)

    @property
    def engine_file(self) -> Path | None:
        return self.file("model-engine-file")

    @property
    def precision(self) -> str:
        """What `network-mode` asks for. Without `int8-calib-file`, nvinfer builds FP16 in place of INT8."""
        return self.choice("network-mode", _PRECISIONS)

    def unknown(self) -> list[tuple[Entry, str | None]]:
        """The keys that DeepStream skips, each with the key that was probably meant."""
        skipped = []
        plugin = self.plugin
        for entry in self.entries:
            known = known_keys(plugin, entry.group)
            if not known or entry.key in known or entry.key.startswith("roi-params-src-"):
                continue
            near = difflib.get_close_matches(entry.key.lower().replace("_", "-"), known, n=1, cutoff=0.75)
            if near or entry.group != "user-configs":  # a custom library may read any key there
                skipped.append((entry, near[0] if near else None))
        return skipped

    def overridden(self) -> list[Entry]:
        """The entries that a later line gives another value."""
        last = {(entry.group, entry.key): entry.value for entry in self.entries}
        return [entry for entry in self.entries if last[entry.group, entry.key] != entry.value]

    def entry(self, key: str, group: str = "property") -> Entry | None:
        return next((e for e in reversed(self.entries) if (e.group, e.key) == (group, key)), None)

    def where(self, key: str, group: str = "property") -> str:
        entry = self.entry(key, group)
        return f"{self.path}: line {entry.line}: {key}" if entry else f"{self.path}: {key}"

    def words(self, key: str, group: str = "property") -> list[str]:
        """The items of a `;` list, less any comment after it."""
        entry = self.entry(key, group)
        text = entry.value.partition("#")[0].strip() if entry else ""
        return [word.strip() for word in text.rstrip(";").split(";")] if text else []

    def numbers(self, key: str, group: str = "property") -> list[float]:
        words = self.words(key, group)
        if any("/" in word for word in words):
            raise InputError(
                f"{self.where(key, group)}: DeepStream reads no fractions", "write it as a decimal"
            )
        return [settings.number(self.where(key, group), word) for word in words]

    def number(self, key: str, default: float, group: str = "property") -> float:
        numbers = self.numbers(key, group)
        if self.entry(key, group) and len(numbers) != 1:
            raise InputError(f"{self.where(key, group)}: takes one number, not {len(numbers)}")
        return numbers[0] if numbers else default

    def choice(self, key: str, meanings: Sequence[T], default: int = 0) -> T:
        """What the key's number stands for."""
        index = settings.whole_number(self.where(key), self.number(key, default), 0, len(meanings) - 1)
        return meanings[index]

    def switch(self, key: str) -> bool:
        word = "".join(self.words(key)).lower()
        return word == "true" if word in ("true", "false") else self.choice(key, (False, True))

    def file(self, key: str, group: str = "property") -> Path | None:
        entry = self.entry(key, group)
        return self.path.parent / entry.value.replace("\\", "/") if entry and entry.value else None


def is_deepstream_config(text: str) -> bool:
    return bool(re.search(r"^[ \t]*(\[property\]|[\"']?property[\"']?[ \t]*:)", text, re.MULTILINE))


def read_deepstream_config(path: PathLike) -> DeepStreamConfig:
    file, text = Path(path), read_text(path)
    with blaming(file):
        check_config_size(text)
        if not is_deepstream_config(text):
            raise InputError(
                "has no [property] group, so it is not an nvinfer or nvdspreprocess config",
                "in an application's config, that file is named by config-file under [primary-gie]",
            )
        is_yaml = file.suffix.lower() in YAML_SUFFIXES or "[property]" not in text
        entries = tuple(_yaml_entries(text) if is_yaml else _ini_entries(text))
        if len(entries) > MAX_KEYS:
            raise InputError(f"has more than {MAX_KEYS} keys, the limit for a config")
        return DeepStreamConfig(file, entries)


def _ini_entries(text: str) -> Iterator[Entry]:
    """GLib's key files. Python's configparser has other rules, and keeps no line numbers."""
    group = None
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        key, equals, value = line.partition("=")
        if line.startswith("[") and "]" in line:
            group = line[1 : line.index("]")]
        elif equals and key.strip() and group is not None:
            yield Entry(group, key.strip(), value.strip(), number)
        else:
            raise InputError(
                f"line {number}: {settings.quoted(line)} is neither a [group] nor a key=value inside one",
                "start a comment with #",
            )


def _yaml_entries(text: str) -> Iterator[Entry]:
    import yaml

    root = parse_yaml(text, nodes=True)
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    groups = [(name, group) for name, group in pairs if isinstance(group, yaml.MappingNode)]
    if not any(name.value == "property" for name, _ in groups):
        raise InputError("has no keys under property:", "indent the keys that belong to it")
    for name, group in groups:
        for key, value in group.value:
            items = value.value if isinstance(value, yaml.SequenceNode) else [value]
            if all(isinstance(node, yaml.ScalarNode) for node in (name, key, *items)):
                yield Entry(name.value, key.value, ";".join(i.value for i in items), key.start_mark.line + 1)
