from contextlib import ExitStack

import pytest

from support.listening import Listener


@pytest.fixture
def listen(tmp_path):
    """Starts a listener from the text of its configuration. It must stop cleanly."""
    started = []
    with ExitStack() as stack:

        def start(config="", *options):
            started.append(stack.enter_context(Listener(tmp_path, config, *options)))
            return started[-1]

        yield start
        assert [listener.stop() for listener in started[-1:]] in ([], [0]), started[-1].log.read_text()[
            -2000:
        ]
