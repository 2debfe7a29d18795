"""A TCP relay on loopback that cuts its connections when it is told to."""

import contextlib
import socket
import struct
import threading


class Relay:
    """`choose(data, is_reply)` gives None to pass the data on, or how much of it to pass before a cut."""

    def __init__(self, port, choose):
        self._port, self._choose = port, choose
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        with (
            client,
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self._port)) as server,
        ):
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._pump, args=[server, client, True], daemon=True)
            back.start()
            self._pump(client, server, False)
            back.join()

    def _pump(self, source, sink, is_reply):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                size = self._choose(data, is_reply)
                sink.sendall(data[:size])
                if size is not None:
                    if size % 2:  # the close is then a reset
                        sink.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    break
        for end in source, sink:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RD)
