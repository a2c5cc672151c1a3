"""The examples in the manual run as they are written."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

from services import cloud_server, fog_server

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/api.md", "docs/search.md", "docs/simulator.md"]
)
def test_the_python_examples_run(page, tmp_path, monkeypatch, drawn_manifest, drawn, drawn_model):
    shutil.copytree(drawn_manifest.parent, tmp_path, dirs_exist_ok=True)
    shutil.copy(drawn.query.views["image"][0], tmp_path / "photo.jpg")
    drawn_model.save(tmp_path / "model.safetensors")
    monkeypatch.chdir(tmp_path)
    source = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    assert "assert" in source
    with cloud_server(tmp_path / "cloud") as cloud, fog_server(cloud.address) as fog:
        source = source.replace("127.0.0.1:50051", cloud.address)
        exec(source.replace("127.0.0.1:50061", fog.address), {})


def test_the_client_that_uses_only_the_stubs_does_its_round(tmp_path, capsys):
    with cloud_server(tmp_path) as cloud:
        runpy.run_path(ROOT / "examples/own_client.py")["main"](cloud.address)

    printed = capsys.readouterr().out
    assert "found ['dog.jpg'] at [1]" in printed and "exported ['cat.jpg'] [5242880]" in printed


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
