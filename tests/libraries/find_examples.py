"""Runs in a session, where the libraries are, and finds the examples in their docstrings."""

import doctest
import importlib
import inspect

# An example that has one of these would reach for the network.
ONLINE = "://", "download", "fetch_", "scipy.datasets", "import datasets", "tutorial."


def public_members(owner, prefix):
    return [(f"{prefix}.{name}", value) for name, value in vars(owner).items() if not name.startswith("_")]


def examples_of(value):
    text = getattr(value, "__doc__", None)
    if not isinstance(text, str) or any(word in text.partition(">>>")[2] for word in ONLINE):
        return []
    try:
        examples = doctest.DocTestParser().get_examples(text)
    except ValueError:  # It is badly indented.
        return []
    return [example.source for example in examples if doctest.SKIP not in example.options]


def find_examples(modules):
    """From each public name of the modules and of their classes to its examples, if it has several."""
    members = [pair for name in modules for pair in public_members(importlib.import_module(name), name)]
    members += [pair for name, cls in members if inspect.isclass(cls) for pair in public_members(cls, name)]
    names = {tuple(examples_of(value)): name for name, value in members if not inspect.ismodule(value)}
    return {name: list(examples) for examples, name in names.items() if len(examples) > 2}
