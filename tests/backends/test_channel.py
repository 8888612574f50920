"""The messages between the caller and a worker, with each way of waiting for them."""

import errno
import select
import socket

import pytest

from supersuit_next._backends.processes.channel import Channel, wait


@pytest.mark.parametrize("spin", [0, 0.001])
@pytest.mark.parametrize("has_poll", [True, False], ids=["poll", "select, as on Windows"])
def test_messages_of_any_size_arrive_whole_and_in_order(has_poll, spin, monkeypatch):
    if not has_poll:
        monkeypatch.delattr(select, "poll", raising=False)
    sender, receiver = map(Channel, socket.socketpair())
    sent, received = [(1, b""), (2, bytes(range(256)) * 20_000), (3, b"x")], []
    with sender.socket, receiver.socket:
        wait([receiver], spin, 0.01)
        assert receiver.take() is None
        for message in sent:
            sender.send(*message)
        while len(received) < len(sent):
            wait([sender, receiver], spin, None)
            received += iter(receiver.take, None)
        assert (received, receiver.broken) == (sent, False)
        sender.socket.close()
        wait([receiver], spin, None)
        assert receiver.broken


def test_a_tcp_pair_as_on_windows_sends_small_messages_at_once():
    with socket.create_server(("127.0.0.1", 0)) as server:
        pair = socket.create_connection(server.getsockname()), server.accept()[0]
    for end in pair:
        with Channel(end).socket:
            assert end.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


class Refusing(socket.socket):
    error = None

    def send(self, data):
        code, self.error = self.error, None
        if code:
            raise OSError(code, "on purpose")
        return super().send(data)


def test_a_send_error_loses_nothing_or_breaks_the_channel():
    one, other = socket.socketpair()
    sender, receiver = Channel(Refusing(fileno=one.detach())), Channel(other)
    with sender.socket, receiver.socket:
        sender.socket.error = errno.ENOBUFS
        sender.send(1, b"kept")
        while not (message := receiver.take()):
            wait([sender, receiver], 0, None)
        assert (message, sender.broken) == ((1, b"kept"), False)
        sender.socket.error = errno.EINVAL
        sender.send(2, b"lost")
        assert (sender.broken, sender.error.errno) == (True, errno.EINVAL)


def test_an_alarms_timeout_reaches_the_caller_and_spares_the_channel():
    class Alarmed(socket.socket):
        def send(self, data):
            raise TimeoutError("from a signal handler")

    one, other = socket.socketpair()
    channel = Channel(Alarmed(fileno=one.detach()))
    with channel.socket, other, pytest.raises(TimeoutError, match="signal handler"):
        channel.send(1, b"")
    assert not channel.broken
