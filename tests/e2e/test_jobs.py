"""Jobs: commands that run on between requests."""

import os
import signal
import time

import pytest

from support.jobs import Job, shell_job
from support.rpc import RpcError, Server, refusal
from support.waiting import wait_until


@pytest.fixture
def session(server):
    opened = server.open()
    yield opened
    opened.call("delete")


def has_no_other_process(session):
    return session.run("pass")["lost"] == []


def test_a_server_variables_and_files_outlive_an_endless_loop_and_a_hung_command(session):
    session.value("x = 1; open('page', 'w').write('text')")
    job = Job(session, "python", "-u", "-m", "http.server", "8000", "--bind", "127.0.0.1")
    job.read_until(b"Serving HTTP")
    fetch = "__import__('urllib.request').request.urlopen('http://127.0.0.1:8000/page').read()"
    assert session.value(fetch) == b"text"
    loop = session.run("while True: pass", timeout=0.2, on_timeout="interrupt")
    hung = session.call("exec", argv=["sleep", "600"], timeout=0.2, on_timeout="interrupt")
    assert [(result["status"], result["state"]) for result in (loop, hung)] == [("timeout", "saved")] * 2
    result = session.run(f"[x, {fetch}]")
    assert (result["value"], result["stderr"], result["lost"], result["warnings"]) == (
        [1, b"text"],
        "",
        [],
        [],
    )
    assert job.read()["running"] and b"GET /page" in job.stderr


def test_it_runs_with_no_request_under_way(session):
    session.value("import os; os.mkdir('in'); os.environ['OWN'] = 'own'")
    job = shell_job(
        session,
        'sleep 0.1; echo "${PWD##*/} $OWN $GIVEN"; printf "\\377" >&2; exit 3',
        cwd="in",
        env={"GIVEN": "given"},
    )
    assert (job.finish()["exit_code"], job.stdout, job.stderr) == (3, b"in own given\n", b"\xff")
    [listed] = session.call("jobs")["jobs"]
    assert listed.pop("argv")[:2] == ["sh", "-c"]
    assert listed == {"job": job.id, "running": False, "exit_code": 3, "cause": None}
    assert job.call("job_read")["stdout"] == job.stdout


def test_input_of_any_size_and_its_end(session):
    job = Job(session, "cksum")
    data = os.urandom(300_000)
    job.call("job_write", data=data[:10])
    job.call("job_write", data=data[10:], close=True)
    assert refusal(job.call, "job_write", data="more").code == "bad_params"
    assert job.finish()["exit_code"] == 0
    assert job.stdout == session.call("exec", argv=["cksum"], stdin=data, binary=True)["stdout"]
    assert "has ended with status 0" in refusal(job.call, "job_write", data="more").message


def test_input_that_is_not_read_is_bounded_and_holds_up_no_signal(session):
    job = Job(session, "sleep", "600")
    job.call("job_write", data=bytes(3 << 20))
    assert refusal(job.call, "job_write", data=bytes(3 << 20)).code == "limit_exceeded"
    job.call("job_signal", signal="SIGTERM")
    assert job.finish()["exit_code"] == 128 + signal.SIGTERM


@pytest.mark.parametrize("name", ["INT", int(signal.SIGINT)])
def test_a_signal_reaches_the_whole_group(session, name):
    job = shell_job(session, "trap 'echo caught' INT; (echo ready; exec sleep 600); echo $?")
    job.read_until(b"ready")
    job.call("job_signal", signal=name)
    assert (job.finish()["exit_code"], job.stdout) == (0, b"ready\ncaught\n130\n")


def test_a_lasting_shell_has_a_terminal(session):
    job = Job(session, "bash", "--norc", "-i", pty=True)
    job.call("job_write", data="cd /usr; A=kept; sleep 600 &\nsh -c 'echo $((1 + 1))ready; exec sleep 600'\n")
    job.read_until(b"2ready")
    job.call("job_write", data="\3")
    job.read_until(b"^C")
    job.call("job_write", data='echo "<$A $PWD $(stty size)>"\n')
    job.read_until(b"<kept /usr 24 80>")
    job.call("job_signal", signal="KILL")
    assert (job.finish()["exit_code"], job.stderr) == (137, b"")
    wait_until(lambda: has_no_other_process(session))


def test_its_children_end_with_it(session):
    assert shell_job(session, "sleep 600 &").finish()["exit_code"] == 0
    wait_until(lambda: has_no_other_process(session))


def test_with_keep_processes_its_children_live_on_and_can_print(session):
    line = "(until [ -e go ]; do sleep 0.02; done; seq 100000 && touch done) & echo left"
    job = shell_job(session, line, keep_processes=True)
    assert (job.finish()["exit_code"], job.stdout) == (0, b"left\n")
    assert shell_job(session, "touch go; until [ -e done ]; do sleep 0.02; done").finish()["exit_code"] == 0


def test_with_keep_output_a_small_log_loses_nothing(server):
    session = server.open(limits={"output": 1000})
    job = shell_job(session, "seq 20000; seq 2000 >&2", keep_output=True)
    assert job.finish()["exit_code"] == 0
    assert [job.stdout.split(), job.stderr.split()] == [
        [b"%d" % n for n in range(1, end + 1)] for end in (20000, 2000)
    ]


@pytest.mark.parametrize("line", ["exec yes", "seq 1000"])
def test_kill_ends_a_job_that_waits_for_its_reader(server, line):
    session = server.open(limits={"output": 1000})
    job = shell_job(session, line, keep_output=True, keep_processes=True)
    wait_until(lambda: job.call("job_read")["cursor"] == 1000)
    assert job.call("job_signal", signal="KILL")["running"]
    wait_until(lambda: not session.call("jobs")["jobs"][0]["running"])
    assert job.call("job_read")["truncated"]


def test_with_keep_output_an_unread_log_is_the_last_to_go(session):
    job = Job(session, "echo", "kept", keep_output=True)
    for _ in range(16):
        Job(session, "true").finish()
    assert job.read_until(b"kept") == b"kept\n"


def test_reading_holds_up_no_other_request_and_no_run_holds_it_up(server, session):
    job = Job(session, "cat")
    reading = server.send("job_read", session=session.name, job=job.id, wait=600)
    assert session.value("1") == 1
    running = server.send("run", session=session.name, code="import time; time.sleep(600)")
    job.call("job_write", data="news")
    assert server.wait(reading)["stdout"] == b"news"
    assert job.call("job_read", cursor=4, wait=0.01)["stdout"] == b""
    session.call("cancel", interrupt=True)
    assert server.wait(running)["status"] == "cancelled"


def test_the_log_keeps_the_newest_output_of_both_streams(server):
    session = server.open(temporary=True, limits={"output": 1000})
    job = shell_job(session, "seq 100000; read go; echo err >&2; read go; echo out")
    job.read_until(b"100000\n")
    job.call("job_write", data="\n")
    job.read()
    job.call("job_write", data="\n")
    end = job.finish()["cursor"]
    whole = "".join(f"{number}\n" for number in range(1, 100001)).encode()
    reply = job.call("job_read")
    assert (reply["stdout"], reply["stderr"], reply["truncated"]) == (whole[-992:] + b"out\n", b"err\n", True)
    assert end == len(whole) + 8 and not job.call("job_read", cursor=end - 1000)["truncated"]
    session.call("close")


@pytest.mark.parametrize(
    "line", ["trap '' TERM; sleep 600", "kill -STOP $PPID; sleep 600"], ids=["", "with no runner"]
)
def test_job_time(server, line):
    session = server.open(temporary=True, limits={"job_time": 0.3})
    # It waits for input, so that `start` has been answered first.
    job = shell_job(session, f"read line; {line}")
    job.call("job_write", close=True)
    reply = job.finish()
    assert (reply["exit_code"], reply["cause"]) == (137, "it ran for longer than 0.3 s (job_time)")
    session.call("close")


def test_a_session_is_frozen_again_once_its_jobs_have_ended(session):
    """The job leaves behind a process that spins until it finds that it has been stopped for a while."""
    watcher = (
        "import time\nt = time.time()\nwhile (now := time.time()) - t < 0.3: t = now\nopen('frozen', 'w')"
    )
    Job(session, "sh", "-c", 'setsid python -c "$0" & sleep 0.1', watcher).finish()
    wait_until(lambda: time.sleep(0.4) or session.value("__import__('os').path.exists('frozen')"), 20)


def test_a_rollback_ends_jobs_says_so_and_keeps_their_output(session):
    job = shell_job(session, "echo so far; sleep 600")
    job.read_until(b"so far")
    result = session.run("while True: pass", timeout=0.1)
    assert result["state"] == "rolled_back" and job.id in result["warnings"][0]
    reply = job.call("job_read")
    assert (reply["stdout"], reply["running"]) == (b"so far\n", False)
    assert reply["cause"] == "its session was rolled back: timed out after 0.1 s"
    assert [lost["name"] for lost in session.run("1")["lost"]] == [
        f"job {job.id} (sh -c echo so far; sleep 600)"
    ]
    assert session.run("1")["lost"] == []


def test_a_job_that_passes_the_memory_limit_takes_only_its_session_back(server):
    session = server.open(limits={"memory": 64 << 20})
    session.value("x = 1")
    job = Job(
        session, "python", "-c", "input(); held = [bytearray(1 << 20) + b'x' for _ in range(1000)]; input()"
    )
    job.call("job_write", data="\n")
    ending = job.finish()
    assert ending["exit_code"] == 137 and "memory limit" in ending["cause"]
    assert "memory limit" in str(session.run("x"))
    assert session.value("x") == 1
    session.call("delete")


def test_a_fork_and_a_close_save_what_a_job_has_written(server, session):
    job = shell_job(session, "while read word; do echo $word > f; echo wrote $word; done")
    job.call("job_write", data="one\n")
    job.read_until(b"wrote one")
    fork = session.call("fork")
    assert server.call("read_file", session=fork["session"], path="f")["data"] == b"one\n"
    assert [lost["type"] for lost in fork["lost"]] == ["job"]
    assert server.call("jobs", session=fork["session"])["jobs"] == []

    generation = session.call("open")["generation"]
    assert session.call("open")["generation"] == generation
    job.call("job_write", data="two\n")
    job.read_until(b"wrote two")
    waiting = server.send("job_read", session=session.name, job=job.id, cursor=job.cursor, wait=600)
    assert [lost["type"] for lost in session.call("close")["lost"]] == ["job"]
    assert "closed or evicted" in refusal(server.wait, waiting).message
    assert session.call("read_file", path="f")["data"] == b"two\n"


def test_what_a_job_wrote_is_saved_when_it_exits(session):
    job = shell_job(session, "read line; echo built >out")
    job.call("job_write", data="\n")
    job.finish()
    result = session.run("while True: pass", timeout=0.1)
    assert (result["state"], result["generation"], result["warnings"]) == ("rolled_back", 2, [])
    assert session.call("read_file", path="out")["data"] == b"built\n"


def test_unsaved_files_of_a_job_are_in_no_image_and_their_loss_is_told(server):
    session = server.open(snapshot="manual", exact="always")
    job = shell_job(session, "read line; echo built >out")
    generation = session.call("snapshot")["generation"]
    job.call("job_write", data="\n")
    job.finish()
    copy = session.call("fork", generation=generation)["session"]
    assert server.call("list_files", session=copy)["files"] == []
    [warning] = session.call("rewind", generation=generation)["warnings"]
    assert "any files that a job wrote after the last snapshot were dropped" in warning
    assert session.call("list_files")["files"] == []


def test_input_arrives_after_more_signals_than_the_socket_holds(server, session):
    job = shell_job(session, "read line; kill -STOP $PPID; cat")
    job.call("job_write", data="\n")
    runner = (
        "next(p for p in os.listdir('/proc') if p.isdigit() and ') T ' in open(f'/proc/{p}/stat').read())"
    )
    wait_until(lambda: session.run(f"import os; runner = int({runner})")["status"] == "ok")
    with pytest.raises(RpcError, match="earlier signals"):
        for _ in range(5000):
            job.call("job_signal", signal="WINCH")
    job.call("job_write", data="text", close=True)
    session.value(f"os.kill(runner, {signal.SIGCONT})")
    assert (job.finish()["exit_code"], job.stdout) == (0, b"text")


def test_closing_a_terminal_in_the_middle_of_a_line_ends_the_input(session):
    job = Job(session, "wc", "-c", pty=True)
    job.call("job_write", data="abc", close=True)
    assert (job.finish()["exit_code"], job.stdout) == (0, b"abc3\r\n")


def test_large_reads_are_all_answered_and_a_rollback_keeps_the_end_of_the_log(server, session):
    job = Job(session, "seq", "100000")
    job.finish()
    reads = [server.send("job_read", session=session.name, job=job.id) for _ in range(8)]
    assert [server.wait(read)["stdout"] for read in reads] == [job.stdout] * 8
    session.run("import os; os._exit(1)")
    reply = job.call("job_read")
    assert (reply["stdout"], reply["truncated"]) == (job.stdout[-(64 << 10) :], True)


def test_a_rewind_ends_jobs(session):
    job = Job(session, "sleep", "600")
    assert job.id in session.call("rewind", generation=0)["warnings"][0]
    assert job.finish()["cause"] == "its session was rewound or replaced"


def test_a_restart_says_which_jobs_it_ended(tmp_path):
    with Server(tmp_path) as server:
        job = Job(server.open("s"), "sleep", "600")
        server.process.kill()
    with Server(tmp_path) as server:
        assert [lost["name"] for lost in server.call("open", session="s")["lost"]] == [
            f"job {job.id} (sleep 600)"
        ]
        assert refusal(server.call, "job_read", session="s", job=job.id).code == "not_found"


def test_the_session_does_not_find_a_job_among_its_children(session):
    session.value("import os, signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); os.close(0)")
    job = shell_job(session, "read line; exit 5")
    assert session.run("os.wait()")["error"]["type"] == "ChildProcessError"
    job.call("job_write", close=True)
    assert job.finish()["exit_code"] == 5


def test_only_so_many_run_and_so_many_are_kept(session):
    jobs = [Job(session, "cat") for _ in range(16)]
    assert refusal(Job, session, "cat").code == "limit_exceeded"
    jobs[3].call("job_write", close=True)
    jobs.pop(3).finish()
    jobs.append(Job(session, "cat"))
    assert [listed["job"] for listed in session.call("jobs")["jobs"]] == [job.id for job in jobs]
    for job in jobs[5], jobs[0]:
        job.call("job_write", close=True)
        job.finish()
    del jobs[5]
    jobs.append(Job(session, "cat"))
    assert [listed["job"] for listed in session.call("jobs")["jobs"]] == [job.id for job in jobs]


@pytest.mark.parametrize(
    ("method", "params", "code", "message"),
    [
        ("job_read", {"job": "j-0"}, "not_found", "no job 'j-0'"),
        ("job_write", {"job": "j-0"}, "not_found", "no job 'j-0'"),
        ("job_signal", {"job": "j-0", "signal": 9}, "not_found", "no job 'j-0'"),
        ("job_read", {"cursor": 1}, "bad_params", "past the end"),
        ("job_read", {"wait": float("nan")}, "bad_params", "'wait' must be"),
        ("job_signal", {"signal": "END"}, "bad_params", "'signal' must be"),
        ("job_signal", {"signal": 265}, "bad_params", "'signal' must be"),
    ],
)
def test_a_wrong_request_leaves_the_job_running(session, method, params, code, message):
    job = Job(session, "cat")
    error = refusal(session.call, method, **{"job": job.id, **params})
    assert error.code == code and message in error.message
    job.call("job_write", data="alive")
    job.read_until(b"alive")
