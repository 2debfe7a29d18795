"""Under random graphs and mutations, a session that is often restored equals one that never stops."""

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from support.rpc import Server

PRELUDE = '''
import collections, weakref

class Plain:
    pass

class Slotted:
    __slots__ = ("f0", "f1", "f2", "__weakref__")

class Hashed:
    def __init__(self, number):
        self.number = number
    def __hash__(self):
        return hash(self.number)
    def __eq__(self, other):
        return type(other) is Hashed and self.number == other.number

class Listed(list):
    pass

Pair = collections.namedtuple("Pair", "left right")

def closure(held):
    def get():
        return held
    return get

def suspended(held):
    while True:
        yield held

def started(held):
    generator = suspended(held)
    next(generator)
    return generator

MAKERS = {
    "list": lambda a, b: [a, b],
    "dict": lambda a, b: {"k0": a, as_key(b): b},
    "set": lambda a, b: {as_key(a), as_key(b)},
    "frozenset": lambda a, b: frozenset([as_key(a), as_key(b)]),
    "tuple": lambda a, b: (a, [b]),
    "key": lambda a, b: (as_key(a), as_key(b)),
    "pair": Pair,
    "plain": lambda a, b: Plain(),
    "slotted": lambda a, b: Slotted(),
    "hashed": lambda a, b: Hashed(len(pool)),
    "listed": lambda a, b: Listed([a]),
    "ordered": lambda a, b: collections.OrderedDict([(as_key(a), b)]),
    "default": lambda a, b: collections.defaultdict(closure(a)),
    "deque": lambda a, b: collections.deque([a, b]),
    "closure": lambda a, b: closure(a),
    "generator": lambda a, b: started(a),
    "error": ValueError,
    "class": lambda a, b: type("Made", (Plain,), {"f0": [a]}),
    "instance": lambda a, b: a() if isinstance(a, type) else Plain(),
    "bytearray": lambda a, b: bytearray(b"ab"),
    "view": lambda a, b: a.values() if isinstance(a, dict) else vars(a) if type(a) is Plain else {},
}
pool = [None]

def as_key(value):
    """Only what hashes by its contents, so that the order of sets is the same in every process."""
    if type(value) in (tuple, frozenset) and all(as_key(item) is item for item in value):
        return value
    return value if type(value) in (int, bytes, str, Hashed) else 0

def link(holder, slot, value):
    if isinstance(holder, (list, collections.deque)):
        holder.insert(slot, value)
    elif isinstance(holder, dict):
        holder[f"k{slot}" if slot or type(holder) is dict else as_key(value)] = value
    elif isinstance(holder, set):
        holder.add(as_key(value))
    elif isinstance(holder, bytearray):
        holder.append(slot)
    elif type(holder) is tuple and holder and isinstance(holder[-1], list):
        holder[-1].append(value)
    elif isinstance(holder, type):
        setattr(holder, f"f{slot}", [value])
    elif isinstance(holder, (Plain, Slotted, Hashed, ValueError, type(closure))):
        setattr(holder, f"f{slot}", value)

def apply(steps):
    for action, detail, first, second in steps:
        a, b = pool[first % len(pool)], pool[second % len(pool)]
        if action == "scalar":
            pool.append(detail)
        elif action == "make":
            pool.append(MAKERS[detail](a, b))
        elif action == "link":
            link(a, detail, b)
        elif action == "forget":
            pool[first % len(pool)] = None
        elif isinstance(a, (list, set, collections.deque)) and a:
            a.pop()

def parts(value):
    if isinstance(value, type):
        return [item for name, item in vars(value).items() if name[0] == "f"]
    found = []
    if isinstance(value, dict):
        found = [part for key in value for part in (key, value[key])]
        found.append(getattr(value, "default_factory", None))
    elif isinstance(value, (list, tuple, collections.deque, bytearray, type({}.values()))):
        found = list(value)
    elif isinstance(value, (set, frozenset)):
        found = [member for member in value if member in value]
    elif isinstance(value, Slotted):
        found = [getattr(value, name, "unset") for name in Slotted.__slots__[:3]]
    elif isinstance(value, ValueError):
        found = list(value.args)
    elif isinstance(value, Plain):
        found = [type(value)]
    elif callable(value):
        found = [value()]
    elif hasattr(value, "send"):
        found = [next(value)]
    if isinstance(value, (Plain, Hashed, Listed, ValueError, type(closure))):
        found.append(vars(value))
    return found

def describe():
    """Numbers each object as it is first met, so equal descriptions mean equal sharing."""
    numbers, met, lines = {id(pool): 0}, [pool], []
    for value in met:
        line = [type(value).__name__]
        for part in parts(value):
            if type(part) in (type(None), bool, int, float, str, bytes):
                line.append(ascii(part))
                continue
            if id(part) not in numbers:
                numbers[id(part)] = len(met)
                met.append(part)
            line.append(numbers[id(part)])
        lines.append(line)
    return lines
'''

KINDS = [line.split('"')[1] for line in PRELUDE.partition("MAKERS")[2].partition("\n}")[0].splitlines()[1:]]
places = st.integers(0, 30)
scalars = st.one_of(
    st.booleans(), st.integers(-(2**63), 2**63), st.floats(), st.text(max_size=5), st.binary(max_size=5)
)
makes = st.tuples(st.just("make"), st.sampled_from(KINDS), places, places)
links = st.tuples(st.just("link"), st.integers(0, 2), places, places)
others = st.tuples(st.sampled_from(["scalar", "forget", "pop"]), scalars, places, places)
rounds = st.lists(
    st.tuples(st.lists(makes | links | others, min_size=8, max_size=40), st.booleans()),
    min_size=1,
    max_size=4,
)


def test_restored_session_equals_the_live_one(store):
    with Server(store) as server:

        @seed(3)
        @settings(max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck))
        @given(rounds)
        def check(history):
            live, saved = server.open(temporary=True), server.open()
            for session in live, saved:
                session.value(PRELUDE)
            for steps, restart in history:
                for session in live, saved:
                    result = session.run("apply(steps)", inputs={"steps": steps})
                    assert (result["status"], result["lost"]) == ("ok", [])
                if restart:
                    saved.restart()
            saved.restart()
            result = saved.run("describe()")
            assert (result["value"], result["lost"]) == (live.value("describe()"), [])
            for session in live, saved:
                session.call("delete")

        check()
