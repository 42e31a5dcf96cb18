"""The examples in the README and in docs/ run, and their links lead somewhere."""

import logging
import re
from pathlib import Path

import pytest

import framejit

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", CODE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def scratch_process(tmp_path, monkeypatch):
    """Undoes what an example does to the whole process."""
    monkeypatch.chdir(tmp_path)
    yield
    framejit.uninstall()
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("framejit"):
            logging.getLogger(name).setLevel(logging.NOTSET)


@each([page for page in PAGES if EXAMPLE.search(page.read_text())])
def test_a_pages_examples_run_in_order_and_replay(page, scratch_process):
    text = page.read_text()
    names = {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        lines_before = "\n" * text.count("\n", 0, example.start(1))
        exec(compile(lines_before + example[1], str(page), "exec"), names)
    # A page that does not import framejit shows only code for the tests to compile.
    assert framejit.stats()["replays"] > 0 or "framejit" not in names


@each(PAGES)
def test_a_pages_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", CODE.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_every_page_is_linked_to():
    text = "".join(page.read_text() for page in PAGES)
    assert [page.name for page in PAGES[1:] if not re.search(rf"[(/]{page.name}[)#]", text)] == []
