"""Figures and rich values."""

import sys

import pytest

from support.rpc import Server


@pytest.fixture(scope="module")
def plotting(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("plots") / "store", "--venv", sys.prefix) as server:
        session = server.open(limits={"timeout": 120})
        session.value("import matplotlib.pyplot as plt")
        yield session


@pytest.fixture
def images(plotting):
    def run(code):
        result = plotting.run(code)
        assert (result["status"], result["stderr"]) == ("ok", "")
        found = [display["image/png"] for display in result["displays"]]
        assert all(image.startswith(b"\x89PNG") for image in found)
        return found

    run("plt.close('all'); plt.rcParams['figure.figsize'] = 1, 1")
    return run


def test_a_figure_is_sent_when_it_is_new_or_changed(images, plotting):
    [first] = images("figure, axes = plt.subplots(); axes.plot([1, 2])")
    assert images("figure.savefig('copy.png')") == []
    [second] = images("axes.set_title('changed'); figure.canvas.draw()")
    assert second != first
    plotting.restart()
    assert images("1") == []
    assert len(images("axes.set_title('again')")) == 1


def test_drawing_a_display_leaves_the_canvas_as_it_was(images, plotting):
    code = "figure, axes = plt.subplots(); figure.canvas.draw(); pixels = figure.canvas.buffer_rgba()"
    assert images(f"{code}; before = bytes(pixels)")
    assert plotting.value("before == bytes(pixels) == bytes(figure.canvas.buffer_rgba())")


def test_show_sends_the_figure_and_starts_another(images):
    first, second = images(
        "plt.plot([1, 2]); one = plt.gcf(); plt.show(); plt.plot([2, 1]); plt.show(); plt.close()"
    )
    assert first != second
    assert images("one") == [first]


def test_rich_forms_of_the_last_value(session):
    code = """
class Rich:
    def _repr_mimebundle_(self, include=None, exclude=None): return {"text/html": "bundle"}, {}
    def _repr_html_(self): return "method"
    def _repr_png_(self): return b"png", {"width": 1}
    def _repr_json_(self): return {"a": [1]}
    def _repr_latex_(self): return None
    def _repr_svg_(self): raise ValueError
    def _repr_markdown_(self): return object()
class Anything:
    def __getattr__(self, name): return lambda **_: "claimed"
"""
    session.run(code)
    assert session.run("Rich()")["displays"] == [
        {"text/html": "bundle", "image/png": b"png", "application/json": {"a": [1]}}
    ]
    assert session.run("Rich")["displays"] == session.run("Anything()")["displays"] == []


def test_a_display_that_cannot_fit_is_left_out_with_a_note(session):
    result = session.run("class Huge:\n    def _repr_png_(self): return bytes(50 << 20)\nHuge()")
    assert (result["status"], result["displays"]) == ("ok", [])
    assert "left out" in result["stderr"]
