"""A YAML loader for the dialect that webMUSHRA's parser accepts."""

import re
from pathlib import Path
from typing import Any

import yaml

from jaxpeaq.errors import InputError
from jaxpeaq.io.tables.text import decode_text

MAX_MEGABYTES = 1
MAX_KEYS = 100_000  # in total, after each `<<` is expanded
# The start of any value other than unquoted text: a quote, a bracket, an alias, a tag, an anchor or a block.
_VALUE_INDICATOR = r"[\"'\[{*!:\0]|&[\w-]+\s|[|>][-+\d]*\s*(#|[\r\n\0]|$)"


class YamlNumber(str):
    """The source text of an unquoted number."""

    @property
    def result_text(self) -> str:
        """Its text in the results. A leading zero means octal, up to the first 8 or 9: `010` is 8, and `09` is 0."""
        if self.isdigit() and self.startswith("0"):
            return str(int(re.split("[89]", self)[0], 8))
        return f"{float(self):.15g}"


class _WebMushraLoader(yaml.SafeLoader):
    """webMUSHRA's deviations from YAML.

    Unquoted text may contain `: ` and start with most punctuation, a tab is a space, and the first of two duplicate
    keys takes precedence.
    """

    yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}  # Other scalars stay strings.
    _is_in_unquoted_text = False
    _key_count = 0

    def peek(self, index: int = 0) -> str:
        character = super().peek(index)
        return " " if character == "\t" else "_" if character == ":" and self._is_in_unquoted_text else character

    def fetch_more_tokens(self) -> None:
        self.scan_to_next_token()
        is_after_key = not (self.flow_level or self.allow_simple_key or self.possible_simple_keys)
        if is_after_key and not re.match(_VALUE_INDICATOR, self.prefix(80) or "\0"):
            self._is_in_unquoted_text = True
            self.fetch_plain()
            self._is_in_unquoted_text = False
        else:
            super().fetch_more_tokens()

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        unique_entries: dict[Any, Any] = {}
        for key, value in node.value:
            unique_entries.setdefault(key.value if isinstance(key, yaml.ScalarNode) else key, (key, value))
        node.value = list(unique_entries.values())
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        self._key_count += len(node.value)
        if self._key_count > MAX_KEYS:
            raise yaml.YAMLError(f"it expands past the limit of {MAX_KEYS:,} keys")

    def construct_scalar(self, node: Any) -> str:
        text = str(super().construct_scalar(node))
        return YamlNumber(text) if not node.style and re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", text) else text


def read_yaml(path: Path) -> Any:
    """Parses a config file, or raises an `InputError` if it is missing, too large or malformed.

    Args:
        path: a YAML file.

    Returns:
        Nested lists, dicts and strings, in which an unquoted number is a `YamlNumber`.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such config")
    if path.stat().st_size > MAX_MEGABYTES << 20:
        raise InputError(f"{path}: larger than a config's limit of {MAX_MEGABYTES} MB")
    text = decode_text(path.read_bytes(), path)
    try:
        return yaml.load(text, _WebMushraLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise InputError(f"{path}: not a readable config: {cause}") from None
