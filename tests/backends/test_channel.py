"""The messages between the caller and a worker, with each way of waiting for them."""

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
