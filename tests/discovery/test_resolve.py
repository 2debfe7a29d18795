"""What `resolve` answers, and what it leaves untouched."""

import json
import os
import random
import re
import shutil
import socket
import subprocess
import sys
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES

import pytest

from support import CELLKEEP, ROOT
from support.listening import Listener, tenant
from support.rpc import RpcError, Server

CASES = [json.loads(line) for line in (ROOT / "tests/cases/discovery.jsonl").read_text().splitlines()]
# Ends any process that runs it.
TRAP = "import os; os._exit(99)\n"


def resolve(server, ref, *paths, **params):
    return server.call("resolve", ref=ref, paths=[str(path) for path in paths], **params)


def staged(server, root, ref, **params):
    return [os.path.relpath(file, root) for file in resolve(server, ref, root, **params)["files"]]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(server, tree, case):
    root = tree({name: TRAP for name in case["files"] if ".zip/" not in name})
    for archive, member in (name.split(".zip/") for name in case["files"] if ".zip/" in name):
        with zipfile.ZipFile(root / f"{archive}.zip", "a") as bundle:
            bundle.writestr(member, TRAP)
    for name, target in case.get("links", {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(target)
    try:
        answer = resolve(server, case["ref"], *(root / path for path in case["paths"]))
    except RpcError as error:
        answer = {"error": error.code}
    expected = {
        key: str(root / want) if want and key in ("origin", "project") else want
        for key, want in case["expect"].items()
    }
    assert {key: answer.get(key) for key in expected} == expected


# Imports each name for real. Extensions and bytecode are empty files, so their loaders do nothing.
ORACLE = """
import importlib, importlib.machinery as machinery, json, sys
for loader in machinery.ExtensionFileLoader, machinery.SourcelessFileLoader:
    loader.create_module = loader.exec_module = lambda *_: None
standard, answers = sys.path[:], []
for paths, name in json.loads(sys.argv[1]):
    sys.path[:] = paths + standard
    try:
        answers.append(getattr(importlib.import_module(name), "__file__", None))
    except ModuleNotFoundError as error:
        answers.append("not_a_package" if "is not a package" in str(error) else "not_found")
    for loaded in [key for key in sys.modules if key.split(".")[0] in "ab"]:
        del sys.modules[loaded]
print(json.dumps(answers))
"""


def lay_out_at_random(folder, chance, depth):
    folder.mkdir(parents=True)
    for name in ["a", "b"] + ["__init__"] * (depth < 3):
        for suffix, odds in (".py", 0.25), (".pyc", 0.08), (EXTENSION_SUFFIXES[-1], 0.08), (".txt", 0.1):
            if chance.random() < odds:
                (folder / f"{name}{suffix}").touch()
        if name != "__init__" and depth > 1 and chance.random() < 0.7:
            lay_out_at_random(folder / name, chance, depth - 1)
        elif chance.random() < 0.2 and not (folder / f"{name}.py").exists():
            (folder / f"{name}.py").symlink_to(chance.choice(["gone.py", f"{name}.py"]))


def ask_oracle(questions):
    return json.loads(subprocess.check_output([sys.executable, "-ISB", "-c", ORACLE, json.dumps(questions)]))


def random_questions(root, seeds):
    for seed in seeds:
        chance = random.Random(seed)
        paths = [root / f"{seed}/{number}" for number in range(chance.randint(1, 3))]
        for path in paths:
            lay_out_at_random(path, chance, 3)
        for length in 1, 2, 2, 3, 3:
            yield [str(path) for path in paths], ".".join(chance.choices("ab", k=length))


def test_resolve_agrees_with_a_real_import(server, tree):
    questions = list(random_questions(tree({}), range(40)))
    answers = []
    for paths, name in questions:
        try:
            answers.append(resolve(server, f"{name}:f", *paths)["origin"])
        except RpcError as error:
            answers.append(error.code)
    assert answers == ask_oracle(questions)
    assert {None, "not_found", "not_a_package"} < set(answers)


def test_staging_keeps_what_each_name_means(server, tree):
    """The portions of a namespace are merged into one folder, where precedence must come out the same."""
    root = tree({})
    questions = list(random_questions(root, range(100, 160)))
    for file in root.rglob("*.py"):
        if file.is_file():
            file.write_text(f"def origin(): return {str(file)!r}")
    for file in [*root.rglob("*.pyc"), *root.rglob("*.so")]:
        file.unlink()
    expected = [
        (question, origin)
        for question, origin in zip(questions, ask_oracle(questions), strict=True)
        if origin and origin[0] == "/"
    ]
    assert len(expected) > 30
    for (paths, name), origin in expected:
        session = server.open(temporary=True)
        assert session.call("call", ref=f"{name}:origin", paths=paths)["value"] == origin
        session.call("close")


def test_nothing_that_is_found_runs(server, tree):
    hooks = [
        "sitecustomize.py",
        "usercustomize.py",
        "hook.pth",
        "pkg/__init__.py",
        "pkg/sub/__init__.py",
        "zipfile.py",
        "ast.py",
    ]
    root = tree(dict.fromkeys(hooks, TRAP) | {"pkg/sub/m.py": f"{TRAP}import sitecustomize"})
    assert resolve(server, "pkg.sub.m:f", root)["origin"] == f"{root}/pkg/sub/m.py"
    control = subprocess.run(
        [
            sys.executable,
            "-IB",
            "-c",
            f"import sys; sys.path.insert(0, '{root}'); import importlib.util as u; u.find_spec('pkg.sub')",
        ]
    )
    assert control.returncode == 99


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_supervisor_opens_no_file_under_the_search_paths(tree, tmp_path):
    root = tree({"pkg/__init__.py": "", "pkg/m.py": "def f(): return 7"})
    command = [
        "strace",
        "-ff",
        "-o",
        tmp_path / "trace",
        "-e",
        "trace=%file,clone,clone3",
        CELLKEEP,
        "call",
        "pkg.m:f",
        "--path",
        root,
    ]
    # LeakSanitizer cannot work under a tracer.
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
    )
    if "PTRACE" in done.stderr:
        pytest.skip("this host does not allow tracing")
    assert done.stdout == "7\n", done.stderr
    traces = {path.suffix[1:]: path.read_text() for path in tmp_path.glob("trace.*")}
    [supervisor] = [trace for trace in traces.values() if trace.startswith(f'execve("{CELLKEEP}"')]
    threads = [traces[thread] for thread in re.findall(r"CLONE_THREAD.* = (\d+)", supervisor)]
    assert not any(f"{root}/" in trace for trace in [supervisor, *threads])
    assert any(f"{root}/pkg/m.py" in trace for trace in traces.values())


def test_errors_name_the_component_and_the_places(server, tree):
    root = tree({"pkg/__init__.py": "", "pkg/m.py": ""})
    for ref, expected in {
        "gone.m:f": f"not_found: .*'gone'.*searched {root}, .*lib",
        "pkg.gone.m:f": f"not_found: .*pkg has no module 'gone'.*searched {root}/pkg$",
        "pkg.m.x:f": f"not_a_package: pkg.m .{root}/pkg/m.py.*'x'",
        "sys.x:f": "not_a_package: sys",
    }.items():
        with pytest.raises(RpcError, match=expected):
            resolve(server, ref, root)
    for ref in "", "pkg", ":f", "pkg:f:g", "pkg..m:f", "pkg:f()", " pkg:f", "pkg:f\0", "1a:f":
        with pytest.raises(RpcError, match="bad_ref"):
            resolve(server, ref, root)
    with pytest.raises(RpcError, match=r"bad_params.*absolute"):
        resolve(server, "pkg:f", "relative")


def test_kind_comes_from_the_root_and_not_from_a_name(tree, store):
    root = (
        tree({"site-packages/m.py": "", "site-packages/colorsys.py": "", "site-packages/time.py": ""})
        / "site-packages"
    )
    with Server(store, "--venv", sys.prefix) as server:
        assert resolve(server, "m:f", root)["kind"] == "local"
        installed = resolve(server, "msgpack.ext:f", root)
        assert (installed["kind"], installed["files"], installed["project"]) == ("installed", [], None)
        assert "shadows the standard module" in resolve(server, "colorsys:f", root)["warnings"][0]
        assert "is ignored" in resolve(server, "time:f", root)["warnings"][0]
        assert "was skipped" in resolve(server, "m:f", root / "missing", root)["warnings"][0]


def test_files_are_the_package_and_what_it_imports(server, tree):
    wanted = {
        "by_call.py": "",
        "continued.py": "",
        "direct.py": "from indirect.deep import x",
        "indirect/__init__.py": "",
        "indirect/deep.py": "import pkg",
        "pkg/__init__.py": "import json, \\\r\n  continued",
        "pkg/broken.py": "import unused, (",
        "pkg/data/table.csv": "",
        "pkg/m.py": "from . import unused\n'import unused'  # import unused\n"
        "def f():\n    import direct\n    __import__('by_call')",
    }
    unwanted = [
        ".env",
        "answers.json",
        "unused.py",
        "pkg/.env",
        "pkg/.git/config",
        "pkg/__pycache__/m.pyc",
        "pkg/env/pyvenv.cfg",
    ]
    root = tree(wanted | dict.fromkeys(unwanted, ""))
    assert staged(server, root, "pkg:f") == list(wanted)
    assert "broken.py could not be searched" in resolve(server, "pkg:f", root)["warnings"][0]


@pytest.mark.parametrize(
    ("source", "is_found"),
    [
        ("importlib.import_module(\n    'dep'\n)", True),
        ("__import__(\n    'dep.x', fromlist=['y'])", True),
        ("import_module(name='dep')", True),
        ("import_module('.x', 'dep')", True),
        ("import_module(name, package='dep')", True),
        ("import_module(f'dep.{name}')", True),
        ("import_module('dep.' + name)", True),
        ("import_module(f'dep{name}')", False),
        ("import_module('.dep', __package__)", False),
        ("import_module(name)\nopen('dep')", False),
    ],
)
def test_an_import_by_call_counts_if_its_package_is_literal(server, tree, source, is_found):
    root = tree({"m.py": source, "dep/x.py": ""})
    assert staged(server, root, "m:f") == ["dep/x.py"] * is_found + ["m.py"]


def test_a_link_out_that_has_the_name_of_an_import_is_skipped(server, tree):
    root = tree({"A/m.py": "import json", "disk/json/rows.json": ""})
    (root / "A/json").symlink_to("../disk/json")
    answer = resolve(server, "m:f", root / "A")
    assert answer["files"] == [f"{root}/A/m.py"]
    assert "A/json is a link that leads out" in answer["warnings"][0]


def test_a_link_may_lead_to_a_search_path_in_a_hidden_folder(server, tree):
    root = tree({"A/pkg/__init__.py": "", ".cache/B/w.py": "", ".cache/B/.env": ""})
    (root / "A/pkg/w.py").symlink_to("../../.cache/B/w.py")
    (root / "A/pkg/env").symlink_to("../../.cache/B/.env")
    answer = resolve(server, "pkg.w:f", root / "A", root / ".cache/B")
    assert answer["files"] == [f"{root}/A/pkg/__init__.py", f"{root}/A/pkg/w.py"]


def test_a_module_that_stays_out_is_warned_of(server, tree):
    root = tree({"pkg/__init__.py": "", "pkg/CVS/w.py": ""})
    assert "CVS/w.py is not staged" in resolve(server, "pkg.CVS.w:f", root)["warnings"][0]
    assert resolve(server, "pkg.CVS.w:f", root, include=["pkg/CVS/w.py"])["warnings"] == []


def test_every_frozen_module_comes_first_but_the_workers_own(server, tree):
    root = tree({"__hello__.py": ""})
    assert resolve(server, "__hello__:main", root)["kind"] == "stdlib"
    for name in "_cellkeep", "_cellkeep_runtime":
        with pytest.raises(RpcError, match="not_found"):
            resolve(server, f"{name}:f", root)


def test_common_slips_get_advice(server, tree):
    root = tree({"pkg/m.py": ""})
    for ref, paths, advice in [
        ("pkg.m:f", [], "no search path was given"),
        ("pkg.m:f", [root / "pkg"], "the folder that holds it"),
        ("pkg.m.py:f", [root], 'leaves out the ".py"'),
    ]:
        with pytest.raises(RpcError, match=advice):
            resolve(server, ref, *paths)


def test_include_names_modules_paths_and_patterns(server, tree):
    root = tree(
        dict.fromkeys(["m.py", "dep.py", "data/a.csv", "data/b.txt", "data/.hidden.csv", ".config"], "")
        | {"plug/x.py": "import dep"}
    )
    for include, added in {
        "plug.x": ["dep.py", "plug/x.py"],
        "data": ["data/a.csv", "data/b.txt"],
        "data/*.csv": ["data/a.csv"],
        f"{root}/data/b.txt": ["data/b.txt"],
        ".config": [".config"],
    }.items():
        assert staged(server, root, "m:f", include=[include]) == sorted(["m.py", *added])
    for include, code in {
        "gone": "not_found",
        "plug.gone": "not_found",
        "../x": "outside_paths",
        f"{root.parent}/x": "outside_paths",
    }.items():
        with pytest.raises(RpcError, match=code):
            staged(server, root, "m:f", include=[include])


def test_links_and_special_files_in_a_package(server, tree, monkeypatch):
    outer = tree({"secret": "", "A/.env": "", "A/shared.txt": "", "A/pkg/__init__.py": ""})
    package = outer / "A/pkg"
    links = {"out": "../../secret", "hidden": "../.env", "up": "..", "dangling": "gone", "loop": "loop"}
    for name, target in (links | {"inside": "../shared.txt"}).items():
        (package / name).symlink_to(target)
    os.mkfifo(package / "pipe.py")
    monkeypatch.chdir(package)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    answer = resolve(server, "pkg:f", outer / "A")
    assert answer["files"] == [f"{package}/__init__.py", f"{package}/inside"]
    assert [warning.split()[0] for warning in answer["warnings"]] == sorted(
        f"{package}/{name}" for name in [*links, "pipe.py", "socket"]
    )


def test_a_search_path_may_be_a_link(server, tree):
    root = tree({"real/pyproject.toml": "", "real/m.py": ""})
    (root / "alias").symlink_to("real")
    (root / "real/n.py").symlink_to(root / "alias/m.py")
    answer = resolve(server, "n:f", f"{root}/alias/")
    assert (answer["origin"], answer["project"]) == (f"{root}/alias/n.py", f"{root}/alias")


def test_a_root_grants_only_what_it_named_at_the_start(tree, tmp_path):
    root = tree({"granted/m.py": "", "other/m.py": ""})
    (root / "alias").symlink_to("granted")
    config = tenant("granted", f"search_root = {root}/alias")
    with Listener(tmp_path, config) as listener, listener.connect("granted") as peer:
        assert resolve(peer, "m:f", root / "alias")["kind"] == "local"
        for detour in "other", "missing":
            with pytest.raises(RpcError, match="forbidden"):
                resolve(peer, "m:f", f"{root}/{detour}/../granted")
        (root / "alias").unlink()
        (root / "alias").symlink_to("other")
        with pytest.raises(RpcError, match="forbidden"):
            resolve(peer, "m:f", root / "alias")


def test_a_tenant_searches_only_under_its_roots(tree, tmp_path):
    root = tree({"granted/env/m.py": "f = int", "granted-not/m.py": "", "other/m.py": ""})
    (root / "granted/link").symlink_to("../other")
    (root / "granted/env/n.py").symlink_to("../../other/m.py")
    config = tenant("granted", f"search_root = {root}/granted") + tenant("bare")
    with Listener(tmp_path, config) as listener, listener.connect("granted") as peer:
        assert resolve(peer, "m:f", root / "granted/env")["kind"] == "local"
        with pytest.raises(RpcError, match="outside_paths"):
            resolve(peer, "n:f", root / "granted/env")
        session = peer.open()
        for path in "other", "granted-not", "granted/link", "granted/../other", "granted/missing", ".":
            with pytest.raises(RpcError, match="forbidden"):
                resolve(peer, "m:f", root / "granted/env", f"{root}/{path}")
            with pytest.raises(RpcError, match="forbidden"):
                session.call("call", ref="m:f", paths=[f"{root}/{path}"])
        with listener.connect("bare") as bare, pytest.raises(RpcError, match="forbidden"):
            resolve(bare, "m:f", root / "granted/env")
