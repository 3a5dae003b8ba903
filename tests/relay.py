"""A port on loopback that stands before a test's server, and can drop connections or fall silent."""

import select
import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, target_port):
        self._target = "127.0.0.1", target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        # "open", "silent" (it takes connections and passes nothing on) or "down" (it hangs up).
        self.state = "open"
        # The connection that carries this many more bytes is dropped, once.
        self.drop_after = None
        self.connections = self.drops = 0

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.state = "down"
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._pass_on, args=(client,), daemon=True).start()

    def _pass_on(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            other = {client: server, server: client}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self.state != "down":
                for end in select.select(list(other), [], [], 0.05)[0]:
                    if not (data := end.recv(2**16)) or self.state == "down" or self._drops(len(data)):
                        return
                    if self.state == "open":
                        other[end].sendall(data)

    def _drops(self, size):
        if self.drop_after is not None:
            self.drop_after -= size
            if self.drop_after < 0:
                self.drop_after, self.drops = None, self.drops + 1
                return True
        return False
