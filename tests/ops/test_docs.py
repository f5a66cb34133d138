import re
import subprocess
import sys

from tools import build_ops_docs


def test_the_page_and_the_index_list_the_registry():
    command = [sys.executable, "-m", "tools.build_ops_docs", "--check"]
    checked = subprocess.run(command, cwd=build_ops_docs.ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr


def test_every_file_that_it_links_exists():
    links = re.findall(r"\]\((\.\./[^)]+)\)", build_ops_docs.PAGE.read_text())
    assert links
    assert [link for link in links if not (build_ops_docs.PAGE.parent / link).exists()] == []
