"""The choice of steps. It depends on the seed, and on the model's guess of each session's state."""

import graphlib
import tarfile

from model.cells import FILES, SMALL_DISK, SMALL_OUTPUT, Cell
from model.jobs import JOB_METHODS
from model.servers import KEYS, NAMES, STORED_NAMES, TEMPORARY_NAMES, mark_of
from model.session import GENERATIONS
from model.steps import Key, Step, fork_target, refused, saying

METHOD_WEIGHTS = {
    "hello": 1, "open": 9, "run": 48, "call": 2, "exec": 2, "resolve": 1, "grade": 1, "snapshot": 3,
    "history": 4, "vars": 3, "fork": 4, "rewind": 3, "write_file": 3, "read_file": 2, "list_files": 2,
    "remove_file": 2, "export": 3, "import": 3, "cancel": 4, "close": 5, "delete": 3, "sessions": 2,
    "resume": 1, "start": 3, "jobs": 1, "job_read": 1, "job_write": 1, "job_signal": 1,
    "stat_file": 1, "make_folder": 1, "move_file": 1, "write_folder": 1, "read_folder": 1,
    "pin": 1, "diff": 2, "merge": 0.5, "info": 1, "usage": 1,
}  # fmt: skip
RUN_WEIGHTS = {
    "plain": 30, "write": 8, "stdin": 3, "host": 6, "host error": 2, "loud": 6, "fill": 3, "raise": 5,
    "exit": 2, "sleep": 2, "crash": 2, "quit": 2, "trap": 1, "endless": 7, "bomb": 2,
    "ballast": 1, "link": 1, "tidy": 1, "hoard": 0.5, "swell": 0.7, "cell": 5, "await": 4, "block": 3,
    "interrupt": 3,
}  # fmt: skip
REACTIONS = {"cancel": 5, "leave": 4, "kill": 1}
MAX_STEPS_A_SESSION = 6
PROBLEM = {"prompt": "def one():\n", "entry_point": "one", "test": "def check(f):\n    assert f() == 1\n"}

BAD_REQUESTS = [
    ("run", {}, "bad_params"),
    ("run", {"code": "1", "colour": "red"}, "bad_params"),
    ("run", {"code": "1", "timeout": -1}, "bad_params"),
    ("resume", {"answers": [{"id": 1}]}, "bad_params"),
    ("exec", {"argv": "ls"}, "bad_params"),
    ("rewind", {"generation": "last"}, "bad_params"),
    ("open", {"snapshot": "sometimes"}, "bad_params"),
    ("open", {"session": "../up"}, "bad_session_name"),
]


class Generator:
    def __init__(self, random, packages, checker):
        self.random, self.packages, self.checker = random, str(packages), checker
        self.count = 0
        self.has_cgroups = False
        self.suspending = {}  # the steps of runs that suspend, by number

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def round(self, lanes):
        """A few sessions get all of a round's requests, so that those overlap."""
        keys = self.random.choices(KEYS, [self.interest(key) for key in KEYS], k=self.random.randint(1, 3))
        keys += [Key(keys[0].tenant, self.random.choice(NAMES)) for _ in range(self.random.randrange(4))]
        steps = []
        for _ in range(self.random.randint(1, 14)):
            key = self.random.choice(keys)
            may_use_rival = key.name in STORED_NAMES and self.chance(0.4)
            own = [lane for lane in lanes if lane.tenant == key.tenant and (may_use_rival or not lane.server)]
            earlier = [step for step in steps if step.key == key]
            more = self.steps(self.random.choice(own), key, is_first=not earlier)
            if len(earlier) < MAX_STEPS_A_SESSION and has_no_fork_cycle(steps + more):
                steps += more
        return steps

    def interest(self, key):
        """The rare states do not last, so they get more requests while they do."""
        states = self.checker.states[key]
        if all(state.untold for state in states) or any(state.obstacle for state in states):
            return 8
        weight = (
            3
            if any(state.unsaved or state.upload or state.content.wait or state.has_job for state in states)
            else 1
        )
        return weight / 3 if key.name not in STORED_NAMES else weight

    def steps(self, lane, key, *, is_first):
        """One request, or the pieces of an import."""
        session = self.checker.guess(key)
        self.lane, self.key, self.session = lane, key, session
        method = self.pick(METHOD_WEIGHTS)
        if not session.exists and method != "import" and self.chance(0.9 if is_first else 0.2):
            method = "open"
        elif session.content.wait is not None and self.chance(0.4):
            method = "resume"
        elif session.has_job and self.chance(0.5):
            method = self.random.choice(JOB_METHODS)
        elif "ballast" in session.saved.troubles and self.chance(0.3):
            method = "export"
        elif session.holder not in (None, lane.server) and self.chance(0.3):
            method = self.random.choice(["history", "vars", "export", "fork"])
        if self.chance(0.02):
            method, params, code = self.random.choice(BAD_REQUESTS)
            return [self.step(method, expected=refused(code), **params)]
        made = getattr(self, f"make_{method}", lambda: self.step(method))()
        return made if isinstance(made, list) else [made]

    def step(self, method, cell=None, expected=None, reaction=None, **params):
        self.count += 1
        if method not in ("hello", "usage", "sessions", "resolve", "grade"):
            params = {"session": self.key.name} | params
        params = {name: value for name, value in params.items() if value is not None}
        return Step(
            method,
            params,
            self.key.tenant,
            cell,
            expected,
            reaction=reaction,
            number=self.count,
            lane=self.lane,
        )

    def direct(self, lane, key, method, **params):
        self.lane, self.key = lane, key
        return self.run("plain") if method == "run" else self.step(method, **params)

    def perhaps(self, probability, value):
        return value if self.chance(probability) else None

    def cell(self, kind):
        return Cell(kind, self.count + 1, self.random.choice("ab"), self.random.choice(FILES))

    def generation(self):
        return max(
            0, self.session.generation - self.random.choice([-1, 0, 0, 0, 1, 1, 2, 3, GENERATIONS, 999])
        )

    def make_hello(self):
        token = f"token-of-{self.key.tenant}" if self.lane.kind == "socket" else None
        return self.step("hello", expected={"protocol": 1}, token=token)

    def make_usage(self):
        return self.step("usage", expected={})

    def make_open(self):
        if self.key.name in TEMPORARY_NAMES:
            return self.step("open", temporary=True)
        limits = {"output": SMALL_OUTPUT, "disk": SMALL_DISK, "generations": 3}
        limits = {name: value for name, value in limits.items() if self.chance(0.25)}
        return self.step(
            "open", snapshot=self.random.choice(["manual", "manual", "each_run", None]), limits=limits
        )

    def make_run(self):
        kind = "tidy" if self.session.content.troubles and self.chance(0.4) else self.pick(RUN_WEIGHTS)
        # Host functions need the socket, and without a cgroup the memory limit is not exact.
        if kind.startswith("host") and self.lane.kind == "http":
            return self.run("plain")
        return self.run("plain" if kind in ("hoard", "swell") and not self.has_cgroups else kind)

    def run(self, kind):
        cell = self.cell(kind)
        functions = [{"name": "ask", "async": True}] if kind == "await" else ["ask"]
        suspends = kind in ("await", "block")
        step = self.step(
            "run",
            cell,
            reaction=self.pick(REACTIONS) if kind == "endless" else None,
            code=cell.code,
            inputs={"mark": mark_of(self.key)},
            stdin=str(cell.number) if kind == "stdin" else None,
            functions=functions if suspends or kind.startswith("host") else None,
            suspend=suspends or None,
            notebook=kind == "cell" or None,
            timeout=0.02 if kind in ("sleep", "interrupt") else None,
            on_timeout="interrupt" if kind == "interrupt" else None,
            stream=kind == "endless" or self.perhaps(0.2, True),
        )
        if suspends:
            self.suspending[cell.number] = step
        return step

    def make_resume(self):
        """Only the reply of the run has the id, so where that was lost the answer is a wrong one."""
        wait = self.session.content.wait
        pending = wait and self.chance(0.9) and (self.suspending[wait.number].reply or {}).get("pending")
        cell = self.cell("resume")
        step = self.step(
            "resume", cell, answers=[{"id": pending[0]["id"] if pending else 0, "value": cell.number}]
        )
        step.answers = wait.number if pending else None
        return step

    def make_exec(self):
        cell = self.cell("exec")
        return self.step("exec", cell, argv=cell.argv, stream=self.perhaps(0.3, True))

    def make_start(self):
        return self.step("start", argv=["cat"])

    def job(self):
        """Mostly the session's newest, and otherwise one that may be another's."""
        owners = self.checker.jobs.owners
        own = [job for job, (_, key) in owners.items() if key == self.key]
        return own[-1] if own and self.chance(0.8) else self.random.choice([*owners, "j-none"])

    def make_job_read(self):
        return self.step("job_read", job=self.job(), wait=self.perhaps(0.5, 0.02))

    def make_job_write(self):
        return self.step("job_write", job=self.job(), data=f"{self.count + 1}\n")

    def make_job_signal(self):
        return self.step("job_signal", job=self.job(), signal="TERM")

    def make_call(self):
        cell = self.cell("call")
        return self.step("call", cell, ref="tally:add", paths=[self.packages], args=[cell.number])

    def make_resolve(self):
        found = {"kind": "local", "origin": f"{self.packages}/tally.py"}
        ref, expected = self.random.choice([("tally:add", found), ("absent:add", refused("not_found"))])
        return self.step("resolve", expected=expected, ref=ref, paths=[self.packages])

    def make_grade(self):
        answer = self.random.choice([1, 2])
        expected = {"passed": answer == 1, "result": saying("passed" if answer == 1 else "failed")}
        return self.step(
            "grade", expected=expected, problem=PROBLEM, sample={"completion": f"    return {answer}"}
        )

    def make_vars(self):
        return self.step("vars", generation=self.perhaps(0.5, self.generation()))

    def make_export(self):
        return self.step("export", generation=self.perhaps(0.3, self.generation()))

    def make_rewind(self):
        return self.step("rewind", generation=self.generation())

    def make_pin(self):
        return self.step("pin", generation=self.generation())

    def make_diff(self):
        generation = self.perhaps(0.3, self.generation())
        return self.step("diff", generation=generation, base={"generation": self.generation()})

    def make_merge(self):
        """The checker follows one session at a time, so a merge of two is beyond it."""
        return self.step("merge", expected=refused("bad_params"), source=self.key.name)

    def make_fork(self):
        names = [name for name in STORED_NAMES if name != self.key.name]
        free = [name for name in names if not self.checker.guess(Key(self.key.tenant, name)).exists]
        new = self.random.choice(free or names)
        # The delete names another session, so it races with the fork.
        steps = [self.step("delete", session=new)] if not free and self.chance(0.6) else []
        return [*steps, self.step("fork", new=new, generation=self.perhaps(0.3, self.generation()))]

    def make_write_file(self):
        offset = self.perhaps(0.3, self.random.randrange(8))
        path, in_place = self.random.choice(FILES), self.perhaps(0.3, True)
        return self.step("write_file", path=path, data=b"w%d" % self.count, offset=offset, in_place=in_place)

    def make_stat_file(self):
        return self.step("stat_file", path=self.random.choice(FILES))

    def make_make_folder(self):
        """The model's workspace is flat, so this names the one folder that it has."""
        return self.step("make_folder", path=".")

    def make_move_file(self):
        path, target = self.random.sample(FILES, 2)
        return self.step("move_file", path=path, target=target)

    def make_write_folder(self):
        data = b""
        for name in self.random.sample(FILES, self.random.randint(1, 2)):
            member, contents = tarfile.TarInfo(name), b"t%d" % self.count
            member.size = len(contents)
            data += member.tobuf() + contents.ljust(tarfile.BLOCKSIZE, b"\0")
        return self.step("write_folder", data=data if self.chance(0.2) else data + bytes(1024))

    def make_read_file(self):
        offset, length = self.perhaps(0.3, 1), self.perhaps(0.3, 2)
        return self.step("read_file", path=self.random.choice(FILES), offset=offset, length=length)

    def make_remove_file(self):
        return self.step("remove_file", path=self.random.choice(FILES))

    def make_import(self):
        if not self.checker.exports or self.key.name in TEMPORARY_NAMES:
            return self.make_export()
        data = self.random.choice(list(self.checker.exports)[-4:])
        if self.chance(0.1):
            data = data[:-9]
        starts = [0, *sorted(self.random.sample(range(1, len(data)), self.random.randrange(3)))]
        pieces = [
            self.step("import", data=data[start:end], offset=start or None, more=end < len(data) or None)
            for start, end in zip(starts, [*starts[1:], len(data)], strict=True)
        ]
        if len(pieces) > 1 and self.chance(0.3):
            del pieces[self.random.randrange(len(pieces))]
        return pieces


def has_no_fork_cycle(steps):
    """The checker works out what a fork copied before it looks at the new session."""
    order = graphlib.TopologicalSorter()
    for step in filter(fork_target, steps):
        order.add(fork_target(step), step.key)
    try:
        order.prepare()
    except graphlib.CycleError:
        return False
    return True
