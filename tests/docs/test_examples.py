"""Runs the examples of each page, in order, in one shell and one scratch folder.

A `python` block is a whole program. A comment after a `print(...)` is a line that it must print.
A `console` block has commands after `$ `, each followed by its output. In both, `...` stands for anything.
An `sh` block sets up a machine or a deployment, and is not run.
"""

import pytest

from support import ROOT
from support.examples import examples, run_examples

# docs/ray.md needs a cluster, and tests/ray runs it.
PAGES = [page for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))] if page.name != "ray.md"]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page.read_text())], ids=lambda p: p.name)
def test_page(page):
    run_examples(page.read_text())


def test_commands_share_a_shell_and_may_span_lines():
    run_examples(
        "```console\n$ mkdir a && cd a\n$ cat >f <<'END'\none\n\nEND\n$ echo two \\\n  three >>f\n```\n"
        "```sh\nfalse\n```\n"
        "- Then:\n  ```console\n  $ cat f; false\n  one\n  ...\n  two ...\n  $ echo $?\n  1\n  ```\n"
        "```python\nprint(open('f').readline())  # one\n```\n"
    )


@pytest.mark.parametrize(
    "block",
    [
        "console\n$ echo 1\n2",
        "console\n$ echo 1",
        "console\n$ false",
        "console\nno prompt",
        "python\nprint(1)  # 2",
        "python\nraise SystemExit(1)",
    ],
)
def test_a_wrong_example_fails(block):
    with pytest.raises(AssertionError):
        run_examples(f"```{block}\n```\n")
