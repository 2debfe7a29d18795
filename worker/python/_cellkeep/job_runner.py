"""The process that looks after one job: it passes on its streams and signals, and says how it ended.

It is a new interpreter, as a fork of the worker would keep the session's whole heap alive. So it can import
nothing of cellkeep's. It has no more rights than the job, and the supervisor trusts it no more.

Descriptor 0 is a socket to the supervisor, whose packets supervisor/monitor/job.h describes. Descriptor 1 is
a file that brought this code and the job, and in which jobs.py finds what came of starting it.
"""

import _signal  # type: ignore[import-not-found]
import marshal
import os
import select

LINK, FILE = 0, 1
STDOUT, STDERR, TAKEN, EXIT, INPUT, SIGNAL, ROOM = (bytes([number]) for number in range(1, 8))
PIECE_SIZE = 32 << 10
# As much as two full pipes hold. A process that has left the job's group could write for ever.
LAST_SIZE = 2 << 20
SIGNALLED_BASE = 128
ENDLESS = 1 << 64
END_OF_TERMINAL_INPUT = b"\4"
ROWS_AND_COLUMNS = 24, 80
# `pkill python` is not meant for this process.
IGNORED = _signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP, _signal.SIGPIPE, _signal.SIGXFSZ

Failure = tuple[str, int]  # a step, and its errno
Options = tuple[bool, bool, bool]  # the arguments of Job


def become_job(
    argv: list[bytes], folder: bytes, env: dict[bytes, bytes], streams: list[int], has_terminal: bool
) -> Failure:
    step = "run"
    try:
        for number in IGNORED:
            _signal.signal(number, _signal.SIG_DFL)
        if has_terminal:
            os.login_tty(streams[0])
        else:
            os.setsid()
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
        step = "enter"
        os.chdir(folder)
        step = "run"
        os.execvpe(argv[0], argv, env)
    except OSError as failure:
        return step, failure.errno or 0


class Job:
    def __init__(self, has_terminal: bool, keeps_processes: bool, keeps_output: bool) -> None:
        self.has_terminal = has_terminal
        self.keeps_processes = keeps_processes
        self.sent = 0
        self.room = 0 if keeps_output else ENDLESS  # how much may have been sent
        self.pid = 0
        self.unwritten = b""
        self.is_mid_line = False
        if has_terminal:
            self.input, near = os.openpty()
            __import__("termios").tcsetwinsize(near, ROWS_AND_COLUMNS)
            self.outputs, self.streams = {self.input: STDOUT}, [near]
        else:
            (stdin, self.input), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
            self.outputs, self.streams = {out: STDOUT, err: STDERR}, [stdin, stdout, stderr]
        for stream in self.input, *self.outputs:
            os.set_blocking(stream, False)

    def start(self, argv: list[bytes], folder: bytes, env: dict[bytes, bytes]) -> Failure | None:
        reading, writing = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.write(
                    writing, marshal.dumps(become_job(argv, folder, env, self.streams, self.has_terminal))
                )
            finally:
                os._exit(1)
        # Holding a terminal's other end spares this process the errors of one that nobody has open.
        for stream in writing, *([] if self.has_terminal else self.streams):
            os.close(stream)
        failure = os.read(reading, PIECE_SIZE)
        os.close(reading)
        return marshal.loads(failure) if failure else None

    def pass_output(self, stream: int) -> int:
        """Returns how much there was."""
        if self.sent == self.room:
            return 0
        try:
            piece = os.read(stream, min(PIECE_SIZE, self.room - self.sent))
        except BlockingIOError:
            return 0
        except OSError:
            piece = b""
        if piece:
            os.write(LINK, self.outputs[stream] + piece)
        else:
            del self.outputs[stream]
        self.sent += len(piece)
        return len(piece)

    def pass_input(self) -> None:
        try:
            self.unwritten = self.unwritten[os.write(self.input, self.unwritten) :]
        except BlockingIOError:
            return
        except OSError:
            self.unwritten = b""
        if not self.unwritten:
            os.write(LINK, TAKEN)

    def obey(self) -> None:
        if not (packet := os.read(LINK, PIECE_SIZE + 1)):
            raise EOFError("the supervisor has let go of the job")
        kind, data = packet[:1], packet[1:]
        if kind == ROOM:
            self.room = max(self.room, int.from_bytes(data))
        elif kind == SIGNAL:
            self.signal(data[0])
            if data[0] == _signal.SIGKILL:  # then nothing waits, and nothing stays
                self.room, self.keeps_processes = ENDLESS, False
        elif data:
            self.unwritten, self.is_mid_line = data, not data.endswith((b"\n", b"\r"))
        elif self.has_terminal:
            # In the middle of a line, the first only passes that on.
            self.unwritten = END_OF_TERMINAL_INPUT * (1 + self.is_mid_line)
        else:
            os.close(self.input)

    def signal(self, number: int) -> None:
        try:
            os.killpg(self.pid, number)
        except OSError:
            return

    def kill_the_rest(self) -> None:
        self.signal(_signal.SIGKILL)
        # A shell with a terminal gives each of its commands a group of its own.
        for name in filter(str.isdigit, os.listdir("/proc")) if self.has_terminal else ():
            try:
                if os.getsid(int(name)) == self.pid:
                    os.kill(int(name), _signal.SIGKILL)
            except OSError:
                continue

    def serve(self) -> int:
        """Returns the job's status as from `waitpid`."""
        woken, waking = os.pipe2(os.O_NONBLOCK)
        _signal.set_wakeup_fd(waking)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        while not (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            outputs = self.outputs if self.sent < self.room else {}
            readable, writable, _ = select.select(
                [LINK, woken, *outputs], [self.input] if self.unwritten else [], []
            )
            if writable:
                self.pass_input()
            for stream in readable:
                if stream in self.outputs:
                    self.pass_output(stream)
                elif stream == LINK:
                    self.obey()
                else:
                    os.read(woken, PIECE_SIZE)
        return ended[1]

    def pass_last_output(self, stream: int) -> None:
        end = self.sent + LAST_SIZE
        while self.sent < end:
            if self.sent == self.room:
                self.obey()
            elif not self.pass_output(stream):
                return

    def drop_later_output(self) -> None:
        """In a process of its own, which is no job. What was left behind must not die of a closed pipe."""
        try:
            if os.fork() != 0:
                return
        except OSError:  # the session has no process to spare
            return
        try:
            low = 0
            for stream in *sorted(self.outputs), os.sysconf("SC_OPEN_MAX"):
                os.closerange(low, stream)
                low = stream + 1
            while self.outputs:
                for stream in select.select([*self.outputs], [], [])[0]:
                    if not os.read(stream, PIECE_SIZE):
                        del self.outputs[stream]
        finally:
            os._exit(0)

    def watch(self) -> None:
        try:
            code = os.waitstatus_to_exitcode(self.serve())
            if not self.keeps_processes:
                self.kill_the_rest()
            for stream in list(self.outputs):
                self.pass_last_output(stream)
        except BaseException:
            self.kill_the_rest()
            raise
        if self.keeps_processes and self.outputs:
            self.drop_later_output()
        os.write(LINK, EXIT + bytes([code if code >= 0 else SIGNALLED_BASE - code]))


def start(
    argv: list[bytes], folder: bytes, env: dict[bytes, bytes], options: Options
) -> "tuple[Job, int] | Failure":
    """With the job comes a descriptor, whose closing lets this process's parent end."""
    step = "open a terminal for" if options[0] else "run"
    try:
        job = Job(*options)
        step = "run"
        reading, writing = os.pipe()
        # The worker waits for the parent. Init adopts the child, so that the session never finds it its own.
        if os.fork() != 0:
            os.close(writing)
            os.read(reading, 1)
            os._exit(0)
        return job.start(argv, folder, env) or (job, writing)
    except OSError as failure:
        return step, failure.errno or 0


def main(argv: list[bytes], folder: bytes, env: dict[bytes, bytes], options: Options) -> None:
    os.setsid()  # `posix_spawn` cannot, in a Python that was built for an old glibc, as conda's is
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    for number in IGNORED:
        _signal.signal(number, _signal.SIG_IGN)
    os.ftruncate(FILE, 0)
    match start(argv, folder, env, options):
        case Job() as job, int(parent):
            os.pwrite(FILE, marshal.dumps((os.getpid(), job.pid)), 0)
            os.close(parent)
            job.watch()
        case failure:
            os.pwrite(FILE, marshal.dumps(failure), 0)
