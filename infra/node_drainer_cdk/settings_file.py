"""A YAML file of settings, as text and lists of text.

The file is only parsed, and YAML guesses no types. So `010` stays a name, and `1:30` does not become 90.
"""

from pathlib import Path

import yaml

from node_drainer.settings import InvalidInput

# Several times what fits into a function's environment, which leaves room for comments.
MAX_BYTES = 64 * 1024
NOTHING = ("", "~", "null", "Null", "NULL")
FORM = "Write one `name: value` a line, indent with spaces, and put quotes around a value that starts with a symbol"


def read(name: str) -> dict[str, str | list[str]]:
    root = _parse(name)
    if not isinstance(root, yaml.MappingNode):
        raise InvalidInput(f"{name} has no settings. {FORM}.")
    values: dict[str, str | list[str]] = {}
    for key, node in root.value:
        where = f"{name}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise InvalidInput(f"{where}: that is not a setting's name. {FORM}.")
        if key.value in values:
            raise InvalidInput(f"{where}: {key.value!r:.80} is given twice; keep one")
        try:
            values[key.value] = list(map(_text, node.value)) if isinstance(node, yaml.SequenceNode) else _text(node)
        except ValueError as error:
            raise InvalidInput(f"{where}: {key.value!r:.80} {error}") from None
    return values


def _parse(name: str) -> yaml.Node | None:
    try:
        with Path(name).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"Cannot read the settings file {name!r}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InvalidInput(f"{name} is larger than {MAX_BYTES // 1024} KB, which no settings file is.")
    try:
        # An alias stays one shared node, so none can blow the file up.
        root: yaml.Node | None = yaml.compose(data, yaml.BaseLoader)
    except yaml.reader.ReaderError as error:
        raise InvalidInput(f"{name} is not plain text: {error.reason}. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        raise InvalidInput(f"{name} is not valid YAML. {FORM}.\n{error}".replace('"<byte string>"', name)) from None
    except RecursionError:
        raise InvalidInput(f"{name} is nested too deeply. {FORM}.") from None
    return root


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise ValueError("has nested values; give it text, like app=web, or a list of text, like [a, b]")
    start = node.start_mark
    # YAML would take the `!batch` of a selector for a type, and drop it.
    if start.buffer and start.buffer[start.pointer] == "!":
        raise ValueError("starts with !, so put it in quotes")
    if node.style is None and node.value in NOTHING:
        raise ValueError("lacks a value; give it one, or remove the line")
    if node.style is None and node.end_mark.line > start.line:
        raise ValueError("runs over several lines; start each item of a list with a dash and a space")
    return str(node.value)
