import re

import pytest
from manual import PAGES, ROOT


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    text = page.read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
    named = re.findall(r"[` ]((?:bench|backends|scripts|tests|examples)/[\w./-]*)[` ]", text)
    assert [path for path in named if "NAME" not in path and not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert [page for page in others if f"(docs/{page.name})" not in readme.read_text("utf-8")] == []
