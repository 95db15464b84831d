"""Messages that name Python's arguments, reworded in the command line's flags."""

import re
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

_ABOUT_THE_REFERENCE = "In the reference, whose arguments start with reference_:"
_QUOTED = r"""(?<!\w)(?:'[^']*'|"[^"]*")"""
_QUOTES = "'\""
_CALL = r"\b(?:si|anndata)\.[\w.]+\([^)]*\)"
_ARGUMENT = rf"(?<![\w-])(?P<name>[a-z_]+)(?:=(?P<value>{_QUOTED}|\[\.\.\.\]|\w+))?"


def in_flags(message: str, flags: Collection[str], given: Mapping[str, Any]) -> str:
    """`layer='counts'` becomes `--layer counts`. Paths, quoted names and Python calls stay as they are."""
    prefix = "reference_" if message.startswith(_ABOUT_THE_REFERENCE) else ""
    message = message.replace(_ABOUT_THE_REFERENCE, "In the reference:")
    paths = [rf"(?<!\S){re.escape(str(path))}(?![\w=])\S*" for path in given.values() if isinstance(path, Path)]

    def reword(match: re.Match[str]) -> str:
        if match["object"]:
            return ""
        name, value = match["name"], match["value"]
        flag = f"--{prefix}{name}".replace("_", "-")
        # A plain word such as "layer" or "genes" is an argument only where it is given a value or a rule.
        is_argument = value or "_" in (name or "") or message.startswith((" must ", " or use_raw"), match.end())
        if flag not in flags or not is_argument:
            return match[0]
        if value == "None":
            return "--no-spatial" if name == "spatial_key" else f"leaving out {flag}"
        if value in (None, "True", "[...]"):
            return flag
        return f"{flag} {shlex.quote(value[1:-1]) if value[0] in _QUOTES else value}"

    return re.sub("|".join([*paths, _QUOTED, _CALL, r"(?P<object>\badata\.(?=\w))", _ARGUMENT]), reword, message)
