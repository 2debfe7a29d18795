import pytest

from support.rpc import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One for the module: each test has a session and a folder of its own."""
    with Server(tmp_path_factory.mktemp("discovery") / "store") as running:
        yield running
        assert running.stop() == 0


@pytest.fixture
def session(server):
    opened = server.open()
    yield opened
    opened.call("delete")


@pytest.fixture
def tree(tmp_path):
    """Writes files, given as {path: text}, and returns the folder that holds them."""
    root = tmp_path.resolve() / "tree"
    root.mkdir()

    def write(files):
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        return root

    return write
