import pytest

from tests.cpp_app.conftest import on_device, program  # noqa: F401
from tests.tables.helpers import Commands


@pytest.fixture
def run(program, capsys):  # noqa: F811
    """The Python subcommands, in the same empty folder as `program`."""
    return Commands(capsys)
