"""What a library registers for itself is neither saved nor named, and what the session registers survives."""

import textwrap

import pytest

from support.libraries import Libraries

# Each callback holds what cannot be saved, so a snapshot that took one would name it.
BUSY = """
import atexit, codecs, logging, os, select, signal, sys, threading, weakref

heard = []

class Finder:
    def __init__(self): self.native = select.poll()
    def find_spec(self, *_): return None

class Handler(logging.Handler):
    def emit(self, record): heard.append(record.msg)

def callback(name):
    native = select.poll()
    return lambda *_: heard.append(name) if native else None

def register():
    native = select.poll()
    atexit.register(callback("exit"))
    atexit.register(repr, native)
    os.register_at_fork(before=callback("fork"))
    threading._register_atexit(callback("thread exit"))
    weakref.finalize(Finder, repr, native)
    sys.addaudithook(lambda event, _: heard.append("audit") if event == "busy" and native else None)

class Kernel:
    def __init__(self):
        weakref.finalize(self, lambda native: None, select.poll())
        weakref.finalize(self, lambda: os.mkdir("freed"))

def clean_up_after(job):
    atexit.register(job.close)

register()
codecs.register(lambda name, native=select.poll(): None)
codecs.register_error("busy", callback("error"))
signal.signal(signal.SIGUSR1, callback("signal"))
sys.meta_path.append(Finder())
logging.getLogger("busy").addHandler(Handler())
logging.getLogger("busy").handlers[0].native = select.poll()
"""
RUNNING = """
import ctypes, os, socket, threading

def start():
    link = socket.socketpair()
    thread = threading.Thread(target=link[0].recv, args=(1,), daemon=True)
    thread.start()
    return thread, link

_helper = None
threads = [None]

def use():
    global _helper
    if _helper is None:
        _helper = start()
        threads[0] = _helper[0]
        ctypes.CDLL(None).pipe((ctypes.c_int * 2)())

def in_background(function):
    global _job
    _job = threading.Thread(target=function, name="job", daemon=True)
    _job.start()

_first = start()
_numbers = os.pipe(), os.open(__file__, os.O_RDONLY)
"""
FIRE = """
import atexit, os, signal, sys, threading
if os.fork() == 0: os._exit(0)
os.wait()
sys.audit("busy")
signal.raise_signal(signal.SIGUSR1)
atexit._run_exitfuncs()
[call() for call in threading._threading_atexits]
"""


@pytest.fixture
def libraries(tmp_path, store):
    libraries = Libraries(tmp_path, store)
    libraries.write("busy", BUSY)
    libraries.write("running", RUNNING)
    return libraries


@pytest.fixture(params=[(), ("--preload", "busy")], ids=["imported", "preloaded"])
def session(libraries, request):
    with libraries.server(*request.param) as server:
        yield server.open()


def run(session, code):
    """Returns the names of what was lost, after two restores."""
    lost = set()
    for cell in textwrap.dedent(code), "None":
        result = session.run(cell)
        assert (result["error"], result["state"]) == (None, "saved")
        session.restart()
        lost |= {entry["name"] for entry in result["lost"] + session.call("open")["lost"]}
    return sorted(lost)


@pytest.mark.parametrize("later", ["", "busy.register()"], ids=["at import", "later"])
def test_a_librarys_own_callbacks_come_back_once(session, later):
    assert run(session, f"import busy, logging, weakref; kept = busy.Finder; {later}") == []
    code = f"busy.heard.clear(){FIRE}logging.getLogger('busy').error('log'); sorted(busy.heard)"
    heard = session.value(code)
    assert heard == ["audit", "exit", "fork", "log", "signal", "thread exit"]


def test_a_finalizer_that_a_library_gave_its_instance_is_kept_if_it_can_be_and_never_named(session):
    assert run(session, "import busy, os; kernel = busy.Kernel()") == []
    assert session.value("before = os.listdir(); del kernel; [before, os.listdir()]") == [[], ["freed"]]


def test_the_sessions_finalizer_for_a_librarys_instance_is_named(session):
    code = "import busy, select, weakref; kernel = busy.Kernel()\n"
    lost = run(session, code + "weakref.finalize(kernel, repr, select.poll()); None")
    assert {name.partition("[")[0] for name in lost} == {"weakref.finalize"}


def test_what_a_new_worker_does_to_a_library_is_not_the_sessions_doing(session):
    heard = session.value("import busy; busy.heard")
    assert run(session, "1") == []
    assert session.value("busy.heard") == heard


def test_the_main_thread_has_the_workers_id(session):
    assert session.value("import threading; threading.main_thread().native_id == threading.get_native_id()")


def test_a_handler_of_a_real_time_signal_survives(session):
    code = "import signal; got = []; signal.signal(signal.SIGRTMIN, lambda *_: got.append(1)); None"
    assert run(session, code) == []
    assert session.value("signal.raise_signal(signal.SIGRTMIN); got") == [1]


def test_the_sessions_callbacks_survive_beside_them(session):
    code = """
        import atexit, codecs, logging, os, signal, sys, threading
        mine = []
        class Finder:
            def find_spec(self, *_): return None
        sys.meta_path.append(Finder())
        import busy
        atexit.register(mine.append, "exit"); atexit.register(mine.append, "exit")
        os.register_at_fork(after_in_parent=mine.reverse, before=lambda: mine.extend("ab"))
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        codecs.register_error("mine", lambda error: ("#", error.end))
        threading._register_atexit(lambda: mine.append("thread exit"))
        class Job:
            def close(self): mine.append("job")
        busy.clean_up_after(Job())
        handler = logging.getLogger("busy").handlers[0]
        handler.setLevel(45)
        finders = sorted(type(finder).__module__ for finder in sys.meta_path)
    """
    assert run(session, code) == []
    assert session.value(FIRE + "mine") == ["b", "a", "job", "exit", "exit", "thread exit"]
    assert session.value("['signal' in busy.heard, 'é'.encode('ascii', 'mine')]") == [False, b"#"]
    assert session.value("[logging.getLogger('busy').handlers == [handler], handler.level]") == [True, 45]
    assert session.value("finders == sorted(type(finder).__module__ for finder in sys.meta_path)")


def test_a_callback_that_cannot_be_saved_costs_only_itself(session):
    code = """
        import atexit, busy, codecs, os, select, signal
        mine = []
        for register in atexit.register, codecs.register, lambda hook: os.register_at_fork(before=hook):
            register(select.poll().unregister)
        signal.signal(signal.SIGUSR2, select.poll().poll)
        atexit.register(mine.append, "exit")
        os.register_at_fork(before=lambda: mine.append("fork"))
        signal.signal(signal.SIGUSR1, lambda *_: mine.append("signal"))
        codecs.register(lambda name: codecs.lookup("ascii") if name == "mine" else None)
    """
    owners = {name.partition("[")[0] for name in run(session, code)}
    assert owners == {"atexit", "audit and fork hooks", "codecs", "signal handlers"}
    result = session.run(FIRE + "[*mine, 'a'.encode('mine')]")
    assert (result["value"], result["stderr"], result["lost"]) == (["fork", "signal", "exit", b"a"], "", [])


def test_a_librarys_own_threads_and_descriptors_start_afresh(libraries):
    count = "running.use(); len(os.listdir('/proc/self/fd'))"
    with libraries.server() as server:
        session = server.open()
        before = session.value(f"import os, running; {count}")
        assert run(session, count) == []
        assert session.value(count) == before


def test_a_librarys_thread_is_named_while_it_runs_the_sessions_code(libraries):
    code = """
        import running, threading
        started = threading.Event()
        running.in_background(lambda: started.set() or threading.Event().wait(60))
        started.wait()
    """
    with libraries.server() as server:
        assert run(server.open(), code) == ["thread job"]
