"""Runs in the session, as the module `_synalinks`. The host only reads this file's text.

Each snippet is run from here, within a notebook cell, whose `display` keeps its results in order. This adds
what synalinks has and a cell has not: several namespaces, pinned names, and the data of a value or a chart.
"""

import ast
import builtins
import contextlib
import errno
import importlib.util
import json
import os
import pickle
import stat
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from typing import Any

_FILENAME = "<sandbox>"
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}

_main = vars(sys.modules["__main__"])
_namespaces: dict[str, dict[str, Any]] = {}
_host: dict[str, Callable[..., Any]] = {}
_workspace = ""


# Files, for a host function that the code waits for.


def _read(path: str) -> bytes:
    with open(os.path.join(_workspace, path), "rb") as file:
        return file.read()


def _write(path: str, data: bytes) -> None:
    path = os.path.join(_workspace, path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)


def _stat(path: str) -> list[object]:
    found = os.lstat(whole := os.path.join(_workspace, path))
    kind = _KINDS.get(stat.S_IFMT(found.st_mode), "other")
    target = os.readlink(whole) if kind == "symlink" else None
    return [path, kind, found.st_size, stat.S_IMODE(found.st_mode), found.st_mtime, target]


def _list(path: str, depth: int | None) -> list[list[object]]:
    rows = []
    for name in os.listdir(os.path.join(_workspace, path)):
        rows.append(_stat(child := os.path.normpath(os.path.join(path, name))))
        if rows[-1][1] == "directory" and depth != 1:
            rows += _list(child, depth and depth - 1)
    return rows


_OPERATIONS: dict[str, Callable[..., object]] = {"read": _read, "write": _write, "stat": _stat, "list": _list}


def _stub(name: str) -> Callable[..., Any]:
    def call(*args: object, **kwargs: object) -> Any:
        kind, *rest = _host["call"](name, json.dumps([args, kwargs], default=_plain))
        while kind == "request":
            ticket, operation, arguments = rest
            try:
                answer = 0, _OPERATIONS[operation](*arguments)
            except (OSError, ValueError) as failure:
                answer = getattr(failure, "errno", None) or errno.EINVAL, str(failure)
            kind, *rest = _host["answer"](ticket, *answer)
        if kind == "error":
            raise RuntimeError(rest[0])
        return json.loads(rest[0])

    call.__name__ = call.__qualname__ = name
    return call


# Results.


def _plain(value: Any) -> Any:
    for method in "tolist", "isoformat":
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


def _is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _chart_of(figure: object) -> object:
    return importlib.import_module("e2b_charts").chart_figure_to_dict(figure)


# For each field of a result that a cell lacks: which values have it, and how it is made.
_FIELDS: list[tuple[str, Callable[[Any], bool], Callable[[Any], object]]] = [
    ("json", lambda value: isinstance(value, list | dict), lambda value: value),
    ("data", lambda value: _is_a(value, "pandas", "DataFrame"), lambda frame: frame.to_dict("list")),
    ("chart", lambda value: _is_a(value, "matplotlib.figure", "Figure"), _chart_of),
    ("data", lambda value: hasattr(type(value), "_repr_e2b_data_"), lambda it: it._repr_e2b_data_()),
    ("chart", lambda value: hasattr(type(value), "_repr_e2b_chart_"), lambda it: it._repr_e2b_chart_()),
]


def _show(value: object, **fields: str) -> None:
    """The further fields go first, as JSON in a display of their own."""
    for name, applies, make in _FIELDS:
        with contextlib.suppress(Exception):  # as in E2B, a form that cannot be made is left out
            if applies(value):
                fields[name] = json.dumps(make(value), default=_plain)
    show = vars(builtins)["display"]
    show({"synalinks/fields": fields}, raw=True)
    show(value)


def display(*values: object, **options: object) -> None:
    if options:
        vars(builtins)["display"](*values, **options)
    else:
        for value in values:
            _show(value)


def _show_figures() -> None:
    if (pyplot := sys.modules.get("matplotlib.pyplot")) is not None:
        display(*map(pyplot.figure, pyplot.get_fignums()))
        pyplot.close("all")


def _showing_saved(save: Callable[..., None]) -> Callable[..., None]:
    def save_and_show(image: object, fp: object, *args: object, **options: object) -> None:
        save(image, fp, *args, **options)
        # Not the picture that a library, such as matplotlib, saves on the code's behalf.
        if isinstance(fp, str) and sys._getframe(1).f_code.co_filename == _FILENAME:
            display(image)

    return save_and_show


class _Hooks(contextlib.ExitStack):
    """Makes libraries show as they do in E2B, for one run, however late in it they are imported."""

    def __enter__(self) -> "_Hooks":
        self._unhooked = {"matplotlib.pyplot": self._hook_pyplot, "PIL.Image": self._hook_pillow}
        for name in self._unhooked.keys() & sys.modules.keys():
            self._unhooked.pop(name)(sys.modules[name])
        sys.meta_path.insert(0, self)
        self.callback(sys.meta_path.remove, self)
        return self

    def _replace(self, owner: object, name: str, value: object) -> None:
        self.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def _hook_pyplot(self, module: Any) -> None:
        # A snapshot takes what a module holds once it has loaded for the library's own, so this is a new one.
        self._replace(module, "show", lambda *_, **__: _show_figures())

    def _hook_pillow(self, module: Any) -> None:
        self._replace(module.Image, "save", _showing_saved(module.Image.save))
        self._replace(module.Image, "show", lambda *_, **__: None)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if (hook := self._unhooked.pop(name, None)) is None:
            return None
        if (spec := importlib.util.find_spec(name)) is not None:
            loader: Any = spec.loader

            def load_and_hook(module: object) -> None:
                del loader.exec_module
                loader.exec_module(module)
                hook(module)

            loader.exec_module = load_and_hook
        return spec


# Runs.


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    try:
        os.environ.update(variables)
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _unpickled(inputs: bytes | str) -> Any:
    """Large inputs come as the name of a file."""
    if isinstance(inputs, bytes):
        return pickle.loads(inputs)
    try:
        with open(inputs, "rb") as file:
            return pickle.load(file)
    finally:
        os.remove(inputs)


def _evaluate(code: str, namespace: dict[str, Any]) -> None:
    tree = ast.parse(code, _FILENAME)
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr):
        tree.body.pop()
    exec(compile(tree, _FILENAME, "exec"), namespace)
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), _FILENAME, "eval"), namespace)
        if value is not None:
            _show(value, is_main_result="true")
        if _is_a(value, "matplotlib.figure", "Figure") and "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(value)


def _describe(failure: BaseException) -> tuple[str, str, str]:
    frames = failure.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename != _FILENAME:
        frames = frames.tb_next
    lines = traceback.format_exception(type(failure), failure, frames)
    return type(failure).__name__, str(failure), "".join(lines)


def _run(
    code: str, context: str, cwd: str, envs: dict[str, str], inputs: bytes | str, functions: list[str]
) -> None:
    namespace = _main if context == "default" else _namespaces.setdefault(context, {"__name__": "__main__"})
    with _environment(envs), _Hooks():
        namespace.update(namespace.get("__rlm_pinned__") or {})
        namespace.update(_unpickled(inputs))
        namespace.update({name: _stub(name) for name in functions})
        namespace.setdefault("display", display)
        with contextlib.chdir(cwd):
            try:
                _evaluate(code, namespace)
            finally:
                _show_figures()


def run() -> tuple[str, str, str] | None:
    """Takes what the host has bound in `__main__`. Returns the error, if there was one."""
    global _workspace
    _workspace = os.getcwd()
    _host.update(call=_main.pop("_synalinks_call"), answer=_main.pop("_synalinks_answer"))
    try:
        _run(**_main.pop("_synalinks_request"))
    except SystemExit as failure:
        return _describe(failure) if failure.code else None
    except BaseException as failure:
        return _describe(failure)
    return None


def forget(context: str) -> None:
    if context != "default":
        _namespaces.pop(context, None)
        return
    for name in [name for name in _main if name == "__rlm_pinned__" or not name.startswith("__")]:
        del _main[name]
