"""Spelling the options in an error as the interface in use does.

The readers' messages name the options of the command line, such as --view image=COLUMN.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from ndcmh.errors import InvalidInputError

Interface = Literal["command", "python", "scenario"]

_VALUE = r"[\w*/{}-]+"
_VIEWS = re.compile(rf"--view \w+={_VALUE}(?: --view \w+={_VALUE})*")
_OPTION = re.compile(r'--(labels|ids|root|encoding|items-in)(?: (""|[A-Z]+\b|rows\b|columns\b))?')


@contextmanager
def spelled_for(interface: Interface) -> Iterator[None]:
    """Respell the options in any InvalidInputError of the block."""
    try:
        yield
    except InvalidInputError as error:
        if interface != "command":
            error.args = (_respelled(str(error), interface),)
        raise


def _respelled(message: str, interface: Interface) -> str:
    is_python = interface == "python"

    def views(match: re.Match[str]) -> str:
        pairs = re.findall(rf"(\w+)=({_VALUE})", match[0])
        if is_python:
            return "views={" + ", ".join(f'"{view}": "{name}"' for view, name in pairs) + "}"
        return "view = {" + ", ".join(f'{view} = "{name}"' for view, name in pairs) + "}"

    def option(match: re.Match[str]) -> str:
        name = match[1].replace("-", "_")
        if not match[2]:
            return f"{name}=" if is_python else f"the key {name}"
        value = match[2].strip('"')
        return f'{name}="{value}"' if is_python else f'{name} = "{value}"'

    message = re.sub(r"(?<=[A-Z]) (?=--(labels|ids))", ", ", message)
    message = _OPTION.sub(option, _VIEWS.sub(views, message))
    return message.replace("--save-split", "Dataset.save_split") if is_python else message
