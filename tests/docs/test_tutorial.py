"""The tutorial's commands print what it shows."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from services import COMMAND, free_address, process

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
PROGRAMS = {"ndcmh": COMMAND, "python": [sys.executable], "head": ["head"]}


def steps():
    """Yield the words of each command, and the output that is shown for it."""
    for block in re.findall(r"```console\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, shown = step.partition("\n")
            yield shlex.split(command), shown


def comparable(output, labels):
    """Return the words of an output without what depends on the machine.

    Hits become their classes. Times, versions, scores and ports become "#".
    """
    output = re.sub(r"\d+ +/\S+/(images/\S+).*", lambda hit: labels[hit[1]], output)
    return re.sub(r"\b\w{12}-\w{12}\b|\d+\.\d+|(?<=:)\d{4,5}", "#", output).split()


def test_the_tutorials_commands_print_what_it_shows(tmp_path, monkeypatch):
    addresses = {"serve": free_address(), "fog": free_address()}
    monkeypatch.setenv("NDCMH_CLOUD", addresses["serve"])
    monkeypatch.setenv("NDCMH_FOG", addresses["fog"])
    monkeypatch.chdir(tmp_path)
    outputs = []
    with ExitStack() as servers:
        for (program, *arguments), shown in steps():
            if arguments[0] in addresses:
                server = process(*arguments, "--listen", addresses[arguments[0]])
                printed = servers.enter_context(server).first_line
            else:
                printed = subprocess.check_output([*PROGRAMS[program], *arguments], text=True)
            outputs.append((printed, shown))

    rows = map(json.loads, Path("shapes/pairs.jsonl").read_text().splitlines())
    labels = {row["image"]: row["label"] for row in rows}
    for printed, shown in outputs:
        assert comparable(printed, labels) == comparable(shown, labels)
