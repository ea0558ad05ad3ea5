"""The manual's index, links and example files."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
README, PAGES = ROOT / "README.md", sorted(ROOT.glob("docs/*.md"))


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_index_names_each_page_by_its_title():
    index = README.read_text().partition("## Manual")[2]
    listed = {ROOT / path: f"# {title}" for title, path in re.findall(r"\[(.+?)]\((.+?)\)", index)}
    assert listed == {page: page.read_text().partition("\n")[0] for page in PAGES}


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_links_and_examples_lead_somewhere(page):
    for path, anchor in re.findall(r"]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.is_file()
        assert not anchor or anchor in anchors(target)
    for name in re.findall(r"examples/[\w.]+\w", page.read_text()):
        assert (ROOT / name).is_file()
