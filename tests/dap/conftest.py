import pytest

from tests.dap.client import Client


@pytest.fixture
def client():
    client = Client()
    yield client
    assert client.close() == ("", [])
    assert "internal error" not in client.output.lower(), client.output
