import pytest

from tests.logs.reading import Reader


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)
