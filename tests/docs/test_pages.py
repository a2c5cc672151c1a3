"""The manual's links lead somewhere, and its generated pages match the code."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    """Yield the file and the anchor of each link within the project."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / (path or page.name)).resolve(), anchor


def anchors(page):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_its_heading(page):
    for target, anchor in links(page):
        assert target.exists()
        if anchor:
            assert anchor in anchors(target), f"{target} has no heading for #{anchor}"


def test_every_page_is_within_two_links_of_the_readme():
    near = {target for target, _ in links(ROOT / "README.md") if target.suffix == ".md"}
    further = {target for page in near for target, _ in links(page)}
    assert set(PAGES) - near - further <= {ROOT / "README.md"}


def test_the_generated_reference_matches_the_code():
    generator = runpy.run_path(ROOT / "docs/generate.py")
    for page in generator["PAGES"]:
        assert page.read_text() == generator["fresh_text"](page), "run `make docs`"
