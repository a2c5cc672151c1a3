"""The options of `ndcmh items edit` that say what to change."""

import json
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from ndcmh.errors import InvalidInputError
from ndcmh_cli.filters import TIME, number_of, period_of
from ndcmh_cli.options import Group, assignments


@dataclass(frozen=True)
class Changing(Group):
    """A change to items' tags, fields and payloads."""

    add_tag: Annotated[list[str] | None, Option(help="Add this tag.")] = None
    remove_tag: Annotated[list[str] | None, Option(help="Remove this tag.")] = None
    clear_tags: Annotated[bool, Option("--clear-tags", help="First remove all tags.")] = False
    field: Annotated[
        list[str] | None, Option(metavar="NAME=NUMBER", help="Set this numeric field.")
    ] = None
    time: Annotated[
        str | None, Option("--time", metavar="TIME", help='Set the field "time", as in --since.')
    ] = None
    remove_field: Annotated[list[str] | None, Option(help="Remove this field.")] = None
    clear_payload: Annotated[
        bool, Option("--clear-payload", help="First remove the payload, and any item kept in it.")
    ] = False
    uri: Annotated[str | None, Option(help="Set the payload's URI.")] = None
    metadata: Annotated[
        str | None,
        Option(metavar="JSON", help="Set these members of its metadata; null removes one."),
    ] = None

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of a client's `edit`."""
        from ndcmh.core.items import Payload

        if self == Changing():
            raise InvalidInputError("say what to change, such as with --add-tag or --field")
        return {
            "tags": () if self.clear_tags else None,
            "add_tags": self.add_tag or (),
            "remove_tags": self.remove_tag or (),
            "fields": {**dict.fromkeys(self.remove_field or ()), **self._values()},
            "payload": Payload() if self.clear_payload else None,
            "uri": self.uri,
            "metadata": self._metadata(),
        }

    def _values(self) -> dict[str, float]:
        values = {} if self.time is None else {TIME: period_of(self.time, "--time")[0]}
        for name, text in assignments(self.field, "--field").items():
            try:
                values[name] = number_of(text)
            except ValueError:
                raise InvalidInputError(
                    f"--field takes NAME=NUMBER, not {text!r}; for a date, use --time"
                ) from None
        return values

    def _metadata(self) -> dict[str, Any]:
        try:
            metadata = json.loads(self.metadata or "{}")
        except (ValueError, RecursionError):
            metadata = None
        if not isinstance(metadata, dict):
            raise InvalidInputError(
                f'--metadata takes a JSON object, like {{"stars": 5}}, not {self.metadata!r:.80}'
            )
        return metadata
