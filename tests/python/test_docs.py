"""The Python snippets in the docs run."""

import pytest

from tests.python.helpers import snippets


@pytest.mark.parametrize("page", ["../README.md", "python.md", "from-gru.md", "units.md", "catalogue.md"])
def test_the_snippets_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert snippets(page, "python")
    exec("\n".join(snippets(page, "python")), {})
