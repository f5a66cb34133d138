import re

from tools import build_ops_docs


def test_the_page_lists_the_registry():
    page = build_ops_docs.PAGE.read_text()
    assert build_ops_docs.reference() in page, "run python -m tools.build_ops_docs"


def test_every_file_that_it_links_exists():
    links = re.findall(r"\]\((\.\./[^)]+)\)", build_ops_docs.PAGE.read_text())
    assert links
    assert [link for link in links if not (build_ops_docs.PAGE.parent / link).exists()] == []
