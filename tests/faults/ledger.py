"""A session whose every run can be accounted for, and in which half a generation would show."""

from support.rpc import Session

SET_UP = """
import random
log = []

def make_blob(number, size, repeats):
    return random.Random(number).randbytes(size) * repeats

def step(number, *new_shape):
    global blob, shape
    log.append(number)
    blob, shape = make_blob(number, *new_shape), new_shape
    with open("last", "w") as file:
        file.write(str(number))

def checked_log():
    with open("last") as file:
        assert file.read() == str(log[-1])
    assert blob == make_blob(log[-1], *shape)
    return log

step(0, 0, 1)
"""


class Ledger:
    def __init__(self, server, name, **settings):
        assert server.open(name, **settings).run(SET_UP)["state"] == "saved"
        self.name = name
        self.steps = 0
        self.certain = {0}
        self.possible = set()

    def next_step(self, size, repeats=1):
        """The number and the code of a run that is about to be sent."""
        self.steps += 1
        self.possible.add(self.steps)
        return self.steps, f"step({self.steps}, {size}, {repeats})"

    def note(self, number, result):
        self.possible.remove(number)
        if result["state"] == "saved":
            assert result["status"] == "ok", result
            self.certain.add(number)
        else:
            assert result["state"] == "rolled_back", result

    def check(self, server):
        """Reads the session back from the store, which settles the runs that got no result."""
        session = Session(server, self.name)
        session.restart()
        log = session.value("checked_log()")
        assert log == sorted(set(log)), "a run was repeated"
        assert self.certain <= set(log), "an acknowledged run was lost"
        assert set(log) <= self.certain | self.possible, "a run that was rolled back is there"
        self.certain, self.possible = set(log), set()
        return log

    def check_copy(self, server, name):
        log = Session(server, name).value("checked_log()")
        assert log == sorted(self.certain)[: len(log)]
        return log
