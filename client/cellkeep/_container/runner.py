"""The job that stands between a command and process.py. It runs in the session, and imports no cellkeep.

A job's log drops what its reader has missed, and a job's end kills its group. So this gives the command a
group of its own, and sends its output a frame at a time: each waits for the signal GO_ON.

Standard input brings a frame with the command's folder and words, which `pkill -f` must not find among this
process's. The rest of it is the command's.
"""

import contextlib
import os
import select
import signal
import struct

HEAD = struct.Struct("!BI")  # a kind, and a number that is the size of what follows unless noted
# The number of CANNOT_ENTER and CANNOT_RUN is an errno, and that of EXITED a status.
WORDS, STDOUT, STDERR, STARTED, CANNOT_ENTER, CANNOT_RUN, EXITED = range(7)
GO_ON, TERMINATE, KILL = "SIGUSR1", "SIGALRM", "SIGUSR2"
PIECE = 32 << 10
# As much as a full pipe holds. A process that the command left behind could write for ever.
LAST_PIECES = 32
SIGNALLED_BASE = 128
# It joins the command's group, and kills that if this process is killed, as it is at `job_time`.
GUARD = [b"/bin/sh", b"-c", b"trap '' TERM INT; read released || kill -KILL 0"]


def receive(size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (piece := os.read(0, size - len(data))):
            raise EOFError
        data += piece
    return data


def send(kind: int, number: int, data: bytes = b"") -> None:
    with open(1, "wb", closefd=False) as link:
        link.write(HEAD.pack(kind, number) + data)
    signal.sigwaitinfo([signal.Signals[GO_ON]])


def spawn(words: list[bytes], streams: dict[int, int], group: int = 0) -> int:
    return os.posix_spawnp(
        words[0],
        words,
        os.environ,
        file_actions=[(os.POSIX_SPAWN_DUP2, source, target) for target, source in streams.items()],
        setpgroup=group,
        setsigmask=(),
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
    )


def spawn_helper(words: list[bytes], streams: dict[int, int], group: int = 0) -> None:
    """The session may have no process to spare, or the command may have left its group."""
    with contextlib.suppress(BlockingIOError, PermissionError):
        spawn(words, streams, group)


def pass_output(outputs: dict[int, int], stream: int) -> bool:
    if piece := os.read(stream, PIECE):
        send(outputs[stream], len(piece), piece)
    else:
        del outputs[stream]
    return bool(piece)


def serve(pid: int, outputs: dict[int, int]) -> int:
    def pass_signal(number: int, _: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL if number == signal.Signals[KILL] else signal.SIGTERM)

    woken, waking = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(waking)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for name in TERMINATE, KILL:
        signal.signal(signal.Signals[name], pass_signal)
    send(STARTED, 0)
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        for stream in select.select([woken, *outputs], [], [])[0]:
            if stream == woken:
                os.read(woken, PIECE)
            else:
                pass_output(outputs, stream)
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else SIGNALLED_BASE - code


def main() -> None:
    # `pkill python` is not meant for this process.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.Signals[GO_ON], signal.SIGTERM, signal.SIGINT])
    folder, *words = receive(HEAD.unpack(receive(HEAD.size))[1]).split(b"\0")
    try:
        os.chdir(folder)
    except OSError as failure:
        return send(CANNOT_ENTER, failure.errno or 0)
    (out, stdout), (err, stderr) = os.pipe(), os.pipe()
    watched, release = os.pipe()
    nowhere = os.open(os.devnull, os.O_RDWR)
    try:
        pid = spawn(words, {1: stdout, 2: stderr})
    except OSError as failure:
        return send(CANNOT_RUN, failure.errno or 0)
    spawn_helper(GUARD, {0: watched, 1: nowhere, 2: nowhere}, pid)
    for stream in 0, stdout, stderr:
        os.dup2(nowhere, stream, inheritable=False)
    outputs = {out: STDOUT, err: STDERR}
    code = serve(pid, outputs)
    os.write(release, b"\n")
    for stream in list(outputs):
        all(
            select.select([stream], [], [], 0)[0] and pass_output(outputs, stream) for _ in range(LAST_PIECES)
        )
    # What the command left behind must not die of a closed pipe.
    for stream in outputs:
        spawn_helper([b"/bin/cat"], {0: stream, 1: nowhere, 2: nowhere})
    send(EXITED, code)


if __name__ == "__main__":
    main()
