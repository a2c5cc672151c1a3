"""The examples in the manual run as they are written."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

from services import cloud_server, fog_server

ROOT = Path(__file__).parents[2]


def python_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if python_of(page)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_python_examples_run(page, tmp_path, monkeypatch, drawn_manifest, drawn, drawn_model):
    shutil.copytree(drawn_manifest.parent, tmp_path, dirs_exist_ok=True)
    shutil.copy(drawn.query.views["image"][0], tmp_path / "photo.jpg")
    drawn_model.save(tmp_path / "photos.model")
    monkeypatch.chdir(tmp_path)
    source = python_of(page)
    assert "assert" in source
    with cloud_server(tmp_path / "cloud") as cloud, fog_server(cloud.address) as fog:
        source = source.replace("127.0.0.1:50051", cloud.address)
        exec(source.replace("127.0.0.1:50061", fog.address), {})


def test_the_client_that_uses_only_the_stubs_does_its_round(tmp_path, capsys):
    with cloud_server(tmp_path) as cloud:
        runpy.run_path(ROOT / "examples/own_client.py")["main"](cloud.address)

    printed = capsys.readouterr().out
    assert "found ['dog.jpg'] at [1]" in printed and "exported ['cat.jpg'] [5242880]" in printed
