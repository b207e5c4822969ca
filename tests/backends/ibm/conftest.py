import pytest

from tests.support.ibm.fake_server import run_fake_server


@pytest.fixture
def service(monkeypatch):
    with run_fake_server() as fake_service:
        yield fake_service
        # Undone later, a test's patch of an account variable would restore the fake token for all following tests.
        monkeypatch.undo()
    assert not fake_service.rejected
