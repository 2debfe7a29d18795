"""A library's reducer may drop or rebuild parts of its object. The session must not notice, or be told."""

import pytest

from support.libraries import Libraries

LIBRARY = """
import socket

class Branch:
    def __init__(self, name, parent):
        self.name, self.parent = name, parent

class Tree:
    def __init__(self, *names):
        self.branches = [Branch(name, self) for name in names]
        self._hooks = []

    def __reduce__(self):
        return Tree, tuple(branch.name for branch in self.branches)

class Client:
    def __init__(self, host):
        self.host, self.retries, self._hooks, self._link = host, 0, [], socket.socket()

    def __reduce__(self):
        return Client, (self.host,)

class Unit:
    known = {}

    def __new__(cls, name):
        return cls.known.setdefault(name, super().__new__(cls))

    def __init__(self, name):
        self.name = name

    def __reduce__(self):
        return Unit, (self.name,)

class Index:
    def __init__(self, *items):
        self._by_id = {id(item): item for item in items}

    def has(self, item):
        return id(item) in self._by_id

    def __reduce__(self):
        return Index, tuple(self._by_id.values())

class Key:
    def __init__(self, kind):
        self.kind, self._hash = kind, hash((kind, 1)) | 1 << 60

    def __reduce__(self):
        return Key, (self.kind,)

class Token(str):
    __slots__ = ("start", "end")

    def __new__(cls, text, start, end=None):
        token = super().__new__(cls, text)
        token.start, token.end = start, end
        return token

    def __reduce__(self):
        return Token, (str(self), self.start)

class Loud:
    def __getstate__(self):
        return dict(vars(self))

    def __setstate__(self, state):
        vars(self).update(state, woken=True)
"""


@pytest.fixture
def session(tmp_path, store):
    libraries = Libraries(tmp_path, store)
    libraries.write("lib", LIBRARY)
    with libraries.server() as server:
        yield server.open()


def restored(session, code):
    result = session.run(f"import lib\n{code}")
    assert (result["status"], result["state"], result["lost"]) == ("ok", "saved", []), result
    session.restart()
    return [entry["name"] for entry in session.call("open")["lost"]]


@pytest.mark.parametrize(
    ("code", "check"),
    [
        ("tree = lib.Tree('a', 'b'); held = tree.branches[1]", "held is tree.branches[1]"),
        ("held = lib.Tree('a').branches[0]", "held is held.parent.branches[0]"),
        (
            "tree = lib.Tree('a'); held = tree.branches[0]; held.client = lib.Client('a')",
            "held is tree.branches[0] and held.client._link.fileno() > 0",
        ),
        ("tree = lib.Tree(); tree._hooks.append(len)", "tree._hooks == [len]"),
        ("client = lib.Client('a'); client.retries = 3", "client.retries == 3 and client._link.fileno() > 0"),
        ("client = lib.Client('a'); client._hooks.append(lambda: 7)", "client._hooks[0]() == 7"),
        ("unit = lib.Unit('m'); unit.note = ['n']", "unit is lib.Unit('m') and unit.note == ['n']"),
        ("item = []; index = lib.Index(item)", "index.has(item)"),
        ("key = lib.Key(object())", "key._hash == lib.Key(key.kind)._hash"),
        ("token = lib.Token('a', 1, 1)", "(token, token.start, token.end) == ('a', 1, 1)"),
        ("loud = lib.Loud(); loud.size = 1", "loud.woken"),
    ],
)
def test_the_object_is_as_it_was(session, code, check):
    assert restored(session, code) == []
    assert session.run(check)["value"] is True


def test_an_attribute_that_neither_way_can_keep_is_named(session):
    code = "import zlib; client = lib.Client('a'); client.packer = zlib.compressobj()"
    assert restored(session, code) == ["client.packer"]
    assert session.run("client.host")["value"] == "a"


def test_a_long_chain_is_judged_once(session):
    code = "tree = None\nfor n in range(20_000):\n    tree, tree.below = lib.Tree(), tree"
    assert restored(session, code) == []
    count = "n = 0\nwhile tree:\n    tree, n = tree.below, n + 1\nn"
    assert session.run(count)["value"] == 20_000
