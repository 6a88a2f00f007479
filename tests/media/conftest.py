import pytest

from tests.runtime.fakes import use_fake


@pytest.fixture
def unhaze(cli, monkeypatch, tmp_path):
    """The command line, with the stand-in network, in an empty folder."""
    use_fake(monkeypatch)
    monkeypatch.chdir(tmp_path)
    return cli
