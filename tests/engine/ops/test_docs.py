from tools import build_ops_docs


def test_the_table_lists_the_ops():
    assert build_ops_docs.PAGE.read_text() == build_ops_docs.page()
