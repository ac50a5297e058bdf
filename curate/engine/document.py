"""YAML files and `--set` values, merged into one tree that remembers where each part was written."""

import os
import re
from collections.abc import Sequence
from datetime import date
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from curate.errors import PipelineError, public_url, suggest
from curate.steps.options import Written, missing

Keys = Sequence[str | int]

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_MAX_VALUES = 1_000_000  # aliases can make a small file unfold without end


class Block(dict[str, Any]):
    """A mapping, with the place of each key."""

    def __init__(self) -> None:
        self.places: dict[Any, str] = {}

    def put(self, key: str, value: Any, place: str) -> None:
        """Set a key."""
        self[key], self.places[key] = value, place


class Items(list[Any]):
    """A list, with the place of each item."""

    def __init__(self) -> None:
        self.places: dict[Any, str] = {}


def read_yaml(path: str, folder: str) -> Block:
    """Parse a file whose paths are relative to `folder`."""
    try:
        with open(path, "rb") as stream:
            tree = YAML().load(stream)
    except FileNotFoundError:
        raise PipelineError(missing(os.path.join(".", path)).removeprefix("./")) from None
    except OSError as error:
        raise PipelineError(f"cannot read {path}: {error.strerror}.") from None
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        problem = " ".join(filter(None, (error.context, error.problem)))
        if isinstance(error, DuplicateKeyError):  # its message would quote the values
            problem = re.sub(r" with value.*", ". Keep one of them", error.problem, flags=re.DOTALL)
        elif "'\\t'" in problem:
            problem = "YAML is indented with spaces, and this line has a tab"
        else:
            problem += ". Check the indentation, and put quotes around a whole value that has `: `, `*`, `${`, "
            problem += "a quote at its start, or a comma between braces"
        raise PipelineError(f"{path}:{line}: {problem}.") from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise PipelineError(f"{path} is not YAML in UTF-8: {str(error).splitlines()[0]}") from None
    if not isinstance(tree, dict):
        raise PipelineError(f"{path}: expected keys such as `sources:` and `output:`.")
    block: Block = _Converter(path, folder).convert(tree, path)
    return block


class _Converter:
    def __init__(self, file: str | None, folder: str) -> None:
        self._file, self._folder, self._values = file, folder, 0

    def convert(self, node: Any, place: str, depth: int = 0) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES or depth > 50:
            raise PipelineError(f"{place}: too large or too deeply nested to be a pipeline.")
        if isinstance(node, dict):
            block = Block()
            for key, value in node.items():
                here = self._place(node, key, place)
                block.put(str(key), self.convert(value, here, depth + 1), here)
            return block
        if isinstance(node, list | tuple):
            items = Items()
            for number, value in enumerate(node):
                items.places[number] = self._place(node, number, place)
                items.append(self.convert(value, items.places[number], depth + 1))
            return items
        if node is None or isinstance(node, bool | int | float):
            return node
        text = Written(node.isoformat() if isinstance(node, date) else node)
        text.folder = self._folder
        return text

    def _place(self, node: Any, key: Any, outer: str) -> str:
        position = (getattr(getattr(node, "lc", None), "data", None) or {}).get(key)
        return f"{self._file}:{position[0] + 1}" if self._file and position else outer


def given(value: Any, place: str) -> Any:
    """A Python value as part of the tree, with paths relative to the current folder."""
    return _Converter(None, "").convert(value, place)


def parse_value(text: str) -> Any:
    """What follows `key=` on the command line: YAML if it looks like it, else the text as typed."""
    try:
        value = YAML().load(text)
    except (YAMLError, ValueError):
        return text
    is_yaml = text.lstrip()[:1] in ("[", "{") or re.fullmatch(r"[^\s:]+|'[^']*'|\"[^\"]*\"", text)
    return value if is_yaml else text


def merge(tree: Block, over: Block) -> None:
    """Lay one block over another, key by key."""
    for key, value in over.items():
        if isinstance(value, Block) and isinstance(tree.get(key), Block):
            merge(tree[key], value)
        else:
            tree.put(key, value, over.places[key])


def set_value(tree: Block, dotted: str, value: Any, place: str) -> None:
    """Set `a.b.c`. An item of a list goes by its number from 0; a step also by its name."""
    node: Any = tree
    keys = dotted.split(".")
    for depth, key in enumerate(keys):
        if isinstance(node, Items):
            number = _item(node, key, f"{place}: {'.'.join(keys[:depth])}")
            if keys[:depth] == ["steps"]:
                node[number] = _step_block(node[number], node.places[number])
                node, key = node[number], next(iter(node[number]))
            elif depth + 1 < len(keys):
                node = node[number]
                continue
            else:
                node[number], node.places[number] = given(value, place), place
                return
        if not isinstance(node, Block):
            raise PipelineError(f"{place}: {'.'.join(keys[:depth])} has no options.")
        if depth + 1 == len(keys):
            node.put(key, given(value, place), place)
        elif not isinstance(node.get(key), Block | Items) or (
            keys[0] == "sources" and isinstance(node[key], Items) and depth == 1
        ):
            block = Block()
            if node.get(key) is not None:  # a bare value, which the block's model knows the option for
                block.put("", node[key], node.places[key])
            node.put(key, block, node.places.get(key, place))
        node = node[key]


def plain_name(kind: str) -> str:
    """`my_step`, for `module:MyStep`."""
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", kind.rpartition(":")[2]).lower()


def _step_block(item: Any, place: str) -> Any:
    if isinstance(item, Block) and item:
        return item
    block = Block()
    block.put(str(item), None, place)
    return block


def _item(items: Items, key: str, place: str) -> int:
    if key.isdecimal() and int(key) < len(items):
        return int(key)
    steps = [next(iter(_step_block(item, place).items())) for item in items]
    names = [options.get("name", kind) if isinstance(options, Block) else kind for kind, options in steps]
    matches = [n for n, name in enumerate(names) if name == key] or [
        n for n, (kind, _) in enumerate(steps) if key in (kind, plain_name(kind))
    ]
    if len(matches) > 1:
        raise PipelineError(f"{place} has more than one '{key}'. Use its number: {' or '.join(map(str, matches))}.")
    if not matches:
        raise PipelineError(f"{place} has no '{key}'. {suggest(key, [*names, *map(str, range(len(items)))])}")
    return matches[0]


def place_of(tree: Block, keys: Keys, file: str) -> str:
    """`file:line: a.b.c`, as far along `keys` as the tree goes."""
    node: Any = tree
    place, path = file, ""
    for key in keys:
        if key not in getattr(node, "places", ()):
            path += f".{key}" if isinstance(key, str) else ""
            continue
        place, node = node.places[key], node[key]
        path += f".{key}" if isinstance(key, str) else "" if path == ".steps" else f"[{key}]"
    return f"{place}: {path[1:]}" if path else place


def expanded(node: Any, words: dict[str, str], place: str = "") -> Any:
    """Plain values, with `${VAR}` read from the environment, and some other words replaced."""
    if isinstance(node, Block):
        return {key: expanded(value, words, node.places[key]) for key, value in node.items()}
    if isinstance(node, Items):
        return [expanded(value, words, node.places[number]) for number, value in enumerate(node)]
    if not isinstance(node, Written):
        return node
    for name in _VARIABLE.findall(node):
        if name not in os.environ:
            raise PipelineError(f"{place}: the environment variable {name} is not set.")
    replaced = _VARIABLE.sub(lambda match: os.environ[match[1]], node)
    text = Written(re.sub(r"\{\w+\}", lambda match: words.get(match[0], match[0]), replaced))
    text.folder = node.folder
    return text


def variables(node: Any) -> list[str]:
    """The names of those that a tree reads."""
    return sorted(set(_VARIABLE.findall(str(node))))


def recorded(node: Any) -> Any:
    """Plain values as they were written, less any password or signature in a URL."""
    if isinstance(node, dict):
        return {key or "value": recorded(value) for key, value in node.items()}
    if isinstance(node, list):
        return [recorded(value) for value in node]
    return public_url(node) if isinstance(node, str) else node
