"""Decides which worker runs a command that a test starts.

The solution's code must not run in the checker, where it could read the tests. A tool that checks its work
must not run in the candidate, which could forge the status. So a command goes where its programs belong, and
is refused if they belong in both or cannot be told. An argument, which may be a name of the solution's
choosing, can get a command refused but never moves it.
"""

import re
from itertools import pairwise
from os import environ, fsdecode
from posix import X_OK, access, listdir
from posixpath import basename, join, normpath, realpath

from _cellkeep import clean_builtins
from _cellkeep.grade.scratch import exists, is_in_scratch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

clean_builtins.protect(globals())


def _one_of(patterns: str) -> "Any":
    return re.compile("|".join(patterns.split()), re.DOTALL).fullmatch


_is_shell = _one_of("sh bash dash ksh zsh")
# These read code from files, and the solution can write files.
_is_interpreter = _one_of(
    r"(python|pypy|pytest)[-\d.]*t? py\.test coverage make perl ruby node php lua source"
)
# These come before a command's program, and so may their options and numbers.
_is_prefix = _one_of(r"\w+=.* env timeout nice nohup stdbuf xargs exec time if then elif else while do ! \{")
_is_option = _one_of(r"-.* [\d.]+[smhd]? pipefail")
# These judge nothing, so they may go with the solution's program.
_is_helper = _one_of(
    r"cd echo printf cat head tail tee true exit export set ulimit sleep mkdir cp mv rm touch chmod "
    r"cc gcc g\+\+ for done fi \}"
)
# These are known not to run their arguments.
_is_reader = _one_of(r"cmp diff grep test \[ ls stat file wc which gzip tar zip unzip \w+sum")

_REDIRECTION = r"\d*[<>]+&?|&>+"
_WORD = r"""(?:[^\s'"\\;&|()<>`]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+"""
_TOKEN = re.compile(rf"(?:{_REDIRECTION})[ \t]*{_WORD}|({_WORD})|(\S|\n)", re.DOTALL)
_QUOTED = re.compile(r"""\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)\"""", re.DOTALL)


def _split(line: str) -> "list[list[str]]":
    """The words of each simple command in a shell's line, without its redirections."""
    line = line.replace("\\\n", "")
    # A command may be substituted inside double quotes.
    if "$(" in line or "`" in line:
        line = line.replace('"', "").replace("'", "")
    commands: list[list[str]] = [[]]
    for word, separator in _TOKEN.findall(line):
        if word:
            commands[-1].append(_QUOTED.sub(r"\1\2\3", word))
        elif separator:
            commands.append([])
    return commands


def _simple_commands(words: "list[str]") -> "Iterator[list[str]]":
    """Each begins with its program."""
    if any(word.startswith("PATH=") for word in words):
        raise _refusal("it sets PATH; pass that in `env`")
    while words and _is_prefix(words[0].removeprefix("/usr").removeprefix("/bin/")):
        words = words[1:]
        while words and _is_option(words[0]):
            words = words[1:]
    if line := _line_in(words):
        for command in _split(line):
            yield from _simple_commands(command)
    elif words:
        yield words


def _line_in(words: "list[str]") -> str:
    """What `eval` or `sh -c` is given; or nothing."""
    if words[:1] == ["eval"]:
        return " ".join(words[1:])
    if words and _is_shell(basename(words[0])) and not _is_written(words[0]):
        for option, following in pairwise(words[1:]):
            if not _is_option(option):
                break
            if re.fullmatch(r"-\w*c\w*", option):
                return following
    return ""


def _is_written(path: str) -> bool:
    """Whether the solution may have written it. A line can change its folder, so any relative path counts."""
    return "/" in path and (path[0] != "/" or is_in_scratch(normpath(path)) or is_in_scratch(realpath(path)))


def _is_solutions(program: str) -> bool:
    name = basename(program)
    return bool(program == "." or _is_shell(name) or _is_interpreter(name) or _is_written(program))


def _could_be_run(argument: str) -> bool:
    if argument.startswith("./") and not exists(argument):
        return True  # from another folder
    if _is_written(argument):
        return access(argument, X_OK) and not exists(f"{argument}/.")
    return argument != "." and _is_solutions(argument)


def _is_tool(name: str) -> bool:
    return bool(_is_helper(name) or _is_reader(name) or _is_prefix(name))


def _written_programs(path: str) -> "set[str]":
    """The names that a search of this PATH could find among the solution's files."""
    folders = (join(folder or ".", ".") for folder in path.split(":"))
    return {name for folder in folders if _is_written(folder) and exists(folder) for name in listdir(folder)}


def _refusal(reason: str) -> PermissionError:
    return PermissionError(
        f"neither worker may run this command, as {reason}; see 'Commands' in cellkeep's manual"
    )


def _commands_of(command: "Any", is_shell: bool) -> "Iterator[list[str]]":
    words = [*map(fsdecode, command if isinstance(command, list | tuple) else [command])]
    return _simple_commands(["sh", "-c", *words] if is_shell else words)


def programs_of(command: "Any", *, is_shell: bool) -> "set[str]":
    """Their names. A line of redirections alone has the empty one."""
    return {basename(program) for program, *_ in _commands_of(command, is_shell)} or {""}


def runs_the_solution(command: "Any", environment: "Any" = None, *, is_shell: bool = False) -> bool:
    """Takes what `subprocess` does. Raises PermissionError if neither worker may run it."""
    written = _written_programs(
        fsdecode((environ if environment is None else environment).get("PATH", "/bin"))
    )
    theirs, ours = [], []
    for program, *arguments in _commands_of(command, is_shell):
        name = basename(program)
        if _is_solutions(program) or (program in written and not _is_tool(name)):
            theirs.append(name)
        elif re.search(r"[$*?~]", program):
            raise _refusal(f"{program} may stand for a program of the solution's")
        elif not _is_tool(name) and any(map(_could_be_run, arguments)):
            raise _refusal(f"{program} may start a program of the solution's")
        elif not _is_helper(name):
            ours.append(name)
    if theirs and ours:
        raise _refusal(
            f"{theirs[0]} runs beside the solution, which could answer for {ours[0]}; run them apart"
        )
    if not theirs and any(_is_tool(name) or _is_shell(name) for name in written):
        raise _refusal("the solution could have replaced a standard tool on its PATH")
    return bool(theirs)
