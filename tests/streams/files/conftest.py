import pytest

from gridwarden.events.readings import Reading
from gridwarden.streams.files import FileOptions, read_events, reader


@pytest.fixture(params=["whole", "in pieces"])
def any_pieces(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(reader, "PIECE_BYTES", 30)


@pytest.fixture
def write(tmp_path):
    def write(content, name="m1.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    def read(content, model=Reading, name="m1.csv", **options):
        return read_events(write(content, name), model, FileOptions(**options))

    return read
