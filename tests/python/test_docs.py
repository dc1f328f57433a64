"""The Python snippets in the docs run."""

import re

import pytest

from tests.python.helpers import ROOT


@pytest.mark.parametrize("page", ["../README.md", "python.md", "from-gru.md", "units.md", "catalogue.md"])
def test_the_snippets_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert snippets
    exec("\n".join(snippets), {})
