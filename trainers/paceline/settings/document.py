"""YAML as Blocks, lists and strings. Scalars stay as typed, so the key decides what `007`, `no` or `5e5` means."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from paceline.settings.problems import Block, Place, Problems, shorten
from paceline.settings.text import read_text

MAX_VALUES = 50_000  # with aliases expanded
MAX_DEPTH = 32
NULLS = ("", "~", "null", "Null", "NULL")
PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}
CURLY_QUOTED = re.compile("[“”„‘’](.*)[“”‘’]")


def read_document(path: Path, problems: Problems) -> Block:
    text, file = read_text(path, problems), Place(file=str(path))
    try:
        documents = _Builder(text, problems).documents(file)
    except yaml.MarkedYAMLError as error:
        problems.stop(*_explain(error, text.split("\n"), file))
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(0, text.find(chr(error.character)))) + 1
        problems.stop(file._replace(line=line), f"Delete the control character {chr(error.character)!r}.")
    if len(documents) > 1:
        problems.stop(file, "The file holds several YAML documents. Delete the `---` between them.")
    if not documents:
        problems.stop(file, "The config is empty. `paceline init` writes one to start from.")
    if not isinstance(documents[0], Block):
        problems.stop(file, "A config is made of `key: value` lines, such as `behaviors:`. Is this the right file?")
    return documents[0]


def read_value(text: str, place: Place, problems: Problems) -> Any:
    """One value, as it is typed. Only a list or a block is YAML, so a path keeps its backslashes and its `#`."""
    if not text.startswith(("[", "{")):
        quoted = re.fullmatch(r"""(["'])(.*)\1""", text)
        return quoted[2] if quoted else None if text in NULLS else text
    try:
        return _Builder(text, problems).documents(place)[0]
    except yaml.YAMLError:
        problems.stop(place, f"Cannot read '{shorten(text)}'. Write a list as [a, b], and a block as {{key: value}}.")


def as_text(document: Any, one_line: bool = False) -> str:
    """YAML that reads back as `document`, whose scalars may be as typed."""
    text = yaml.dump(
        document, None, _AsTyped, sort_keys=False, allow_unicode=True, default_flow_style=one_line, width=10_000
    )
    return text.removesuffix("...\n").strip() if one_line else text


class _AsTyped(yaml.SafeDumper):
    """Writes the text `64` as 64, where PyYAML would quote it."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        tag = "tag:yaml.org,2002:str" if text in NULLS else self.resolve(yaml.ScalarNode, text, (True, False))
        return self.represent_scalar(tag, text)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_AsTyped.add_representer(str, _AsTyped.represent_text)
_AsTyped.add_multi_representer(dict, _AsTyped.represent_dict)


def _explain(error: yaml.MarkedYAMLError, lines: list[str], file: Place) -> tuple[Place, str]:
    # An unfinished key, quote or bracket is noticed further down than it begins.
    unfinished = re.search("simple key|quoted scalar|flow", error.context or "")
    mark = error.context_mark if unfinished else error.problem_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    hint = "Check its indentation, colon and quotes against the lines above."
    above = next((n for n in reversed(range(index)) if lines[n].partition("#")[0].strip()), index)
    for candidate in (above, index):
        if re.match(r" *\w+(:\S| *=|：| +[^\s:#]+$)", lines[candidate]):
            index, hint = candidate, "Write `key: value`, with a colon and a space."
            break
    return file._replace(
        line=index + 1
    ), f"YAML cannot read '{shorten(lines[index].strip())}' ({error.problem}). {hint}"


class _Builder:
    """Builds from the parser's events, so that the limits apply before anything large exists."""

    def __init__(self, text: str, problems: Problems) -> None:
        self.events: Iterator[Any] = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self.problems = problems
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # the value, how many values it holds, and its depth
        self.values = 0
        self.deepest = 0

    def documents(self, file: Place) -> list[Any]:
        built = (self.build(event, file, 0) for event in self.events if isinstance(event, yaml.NodeEvent))
        return [document for document in built if document is not None]

    def build(self, event: Any, place: Place, depth: int) -> Any:
        here = place._replace(line=_line(event))
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                self.problems.stop(here, f"No finished block above is marked &{shorten(str(event.anchor))}.")
            value, size, height = self.anchors[event.anchor]
            self.count(size, depth + height, here)
            return value
        before, deepest_before, self.deepest = self.values, self.deepest, 0
        self.count(1, depth, here)
        if event.tag and event.tag not in PLAIN_TAGS:
            self.problems.error(here, f"A config holds only plain data. Delete the tag {shorten(event.tag)}.")
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self.mapping(place, depth + 1)
        else:
            value = []
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                value.append(self.build(item, place.child(len(value), _line(item)), depth + 1))
        if event.anchor:
            self.anchors[event.anchor] = value, self.values - before, self.deepest - depth
        self.deepest = max(self.deepest, deepest_before)
        return value

    def mapping(self, place: Place, depth: int) -> Block:
        block, inherited = Block(place), []
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key, line = self.build(event, place, depth), _line(event)
            if not isinstance(key, str):
                self.problems.stop(place._replace(line=line), "A key must be a name. Put it in quotes.")
            here = place.child(shorten(key), line)
            value = self.build(next(self.events), here, depth)
            if key == "<<":
                inherited += [(base, here) for base in (value if isinstance(value, list) else [value])]
                continue
            if key in block:  # not an error, because ML-Agents takes the last and real configs rely on that
                self.problems.warn(here, f"This duplicate key replaces the one on line {block.at(key).line}. Keep one.")
            block.put(key, value, here)
        for base, here in inherited:
            if not isinstance(base, Block):
                self.problems.stop(here, "`<<` takes the alias of a block, as in `<<: *common`.")
            for key in base:
                if key not in block:
                    block.put(key, base[key], base.at(key))
        return block

    def count(self, values: int, depth: int, place: Place) -> None:
        self.values += values
        self.deepest = max(self.deepest, depth)
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values, nested {MAX_DEPTH} deep"
            self.problems.stop(place._replace(path=""), f"With aliases expanded, a config may hold {limits}.")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(event: yaml.ScalarEvent) -> str | None:
    if event.style:
        return str(event.value)
    quoted = CURLY_QUOTED.fullmatch(event.value)
    return None if event.value in NULLS else quoted.group(1) if quoted else event.value
