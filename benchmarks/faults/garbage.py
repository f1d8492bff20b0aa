"""Send our own trainer malformed messages, unknown keys and oversized episodes, on loopback.

Its server runs under a memory cap, and all along a real client must be served.
"""

import random
import time
from collections import Counter
from contextlib import closing

import psutil
import zmq
from msgspec import msgpack

from benchmarks.faults.mutations import spoil_bytes, spoil_tree
from benchmarks.faults.rig import BRIEF, VARIANT, Trainer, lap, wait_for
from p3o_datasets import EPISODE_BYTES_LIMIT, FRAME_LIMIT, create_store, episode_to_bytes
from p3o_recorder.link import open_link
from p3o_recorder.link.channel import KeyRefusedError, RefusedError
from p3o_teleop.protocol import messages
from p3o_teleop.protocol.auth import KeyPair, digest, own_keys
from p3o_teleop.protocol.messages import State

LONG = {"malformed_count": 10_000, "strangers": 200, "oversized": 100}
SHORT = {"malformed_count": 400, "strangers": 4, "oversized": 4}
HEADROOM_BYTES = 256 * 2**20
JOB = "garbage"


class RawClient:
    """Holds an allowed key, so that what it sends gets past the handshake."""

    def __init__(self, trainer):
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.curve_publickey, self.socket.curve_secretkey = own_keys()
        self.socket.curve_serverkey = own_keys().public
        self.socket.linger, self.socket.rcvtimeo = 0, 60_000
        self.socket.connect(f"tcp://{trainer.address}")

    def ask(self, *frames):
        self.socket.send_multipart(frames)
        while (
            type(
                reply := messages.decode_body(
                    messages.decode_envelope(self.socket.recv()), messages.Reply
                )
            ).__name__
            == "Preview"
        ):
            pass
        return reply

    def close(self):
        self.socket.close()


def whole(data, labels_of=None):
    return messages.Upload(JOB, digest(data), len(data), 0, data, labels_of)


def malformed(random):
    """An endless supply of messages, each as its frames. Most are a real one, spoilt."""
    episode = lap(30)
    parcel, labels = episode_to_bytes(episode), msgpack.encode(episode.labels.with_tag("bad"))
    requests = (
        *(
            messages.Watch(JOB),
            messages.Fetch(JOB),
            messages.Check(JOB),
            messages.Pause(JOB, paused=True),
        ),
        *(
            messages.Open(JOB, VARIANT, BRIEF),
            messages.Restart(JOB, "run"),
            messages.Pair(bytes(32), "name"),
        ),
        messages.Remove(JOB, (episode.id, "../escape")),
        whole(labels, episode.id),
    )

    def spoil(data):
        if random.random() < 0.4:
            return spoil_bytes(data, random)
        return msgpack.encode(spoil_tree(msgpack.decode(data), random))

    kinds = {
        lambda: [spoil(messages.encode_envelope(1, random.choice(requests)))]: 12,
        lambda: [messages.encode_envelope(1, whole(spoil(parcel)[: messages.PIECE_BYTES]))]: 4,
        lambda: [messages.encode_envelope(1, whole(spoil(labels), episode.id))]: 1,
        lambda: [random.randbytes(random.choice([0, 1, 50, 5000]))]: 1,
        lambda: [
            messages.encode_envelope(1, random.choice(requests)),
            *[b"more"] * random.randrange(1, 50),
        ]: 1,
        lambda: [b"\x81\xa4body" + random.choice([b"\x91" * 10**5, b"\xdd\xff\xff\xff\xff"])]: 1,
    }
    while True:
        yield random.choices(list(kinds), list(kinds.values()))[0]()


def send_oversized(trainer, count):
    """Each way of being too large, in turn. Returns the slowest refusal, in seconds."""
    too_long = msgpack.decode(episode_to_bytes(lap(30)))
    too_long["info"]["frames"] = FRAME_LIMIT + 1
    requests = [
        messages.Upload(JOB, "huge", EPISODE_BYTES_LIMIT + 1, 0, b"x"),
        messages.Upload(JOB, "wide", 2**30, 0, bytes(messages.PIECE_BYTES + 1)),
        whole(msgpack.encode(too_long)),
    ]
    slowest = 0.0
    for index in range(count):
        with closing(RawClient(trainer)) as client:
            started = time.monotonic()
            if index % 4 < len(requests):
                reply = client.ask(messages.encode_envelope(1, requests[index % 4]))
                assert isinstance(reply, messages.Refusal), reply
            else:
                with client.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
                    client.socket.send(bytes(8 * messages.REQUEST_BYTES_LIMIT))
                    assert monitor.poll(60_000), "an oversized frame was let in"
                    client.socket.disable_monitor()
            slowest = max(slowest, time.monotonic() - started)
    return slowest


def turned_away(trainer):
    with closing(trainer.channel(KeyPair.new())) as channel:
        try:
            channel.ask(messages.Watch(None), messages.Update)
        except KeyRefusedError:
            return True
        except RefusedError:
            pass
    return False


def run(folder, seed, malformed_count, strangers, oversized):
    store = create_store(folder / "store")
    with Trainer(folder / "trainer") as trainer, open_link(trainer.address) as link:
        link.train_on(store.path, VARIANT, BRIEF)
        store.add(lap())
        wait_for(lambda: link.synced and link.previews, "the real client to be served")
        server = trainer.family()["server"]
        before = server.memory_info()
        server.rlimit(psutil.RLIMIT_DATA, (before.data + HEADROOM_BYTES,) * 2)

        replies, states, previews, started = Counter(), set(), link.previews, time.monotonic()
        with closing(RawClient(trainer)) as client:
            supply = malformed(random.Random(seed))
            # A spoilt message can still be a valid one. Those are sent too, and not counted.
            while replies["Refusal"] < malformed_count:
                if replies.total() % 100 == 0:
                    client.ask(messages.encode_envelope(1, messages.Open(JOB, VARIANT, BRIEF)))
                    client.ask(messages.encode_envelope(1, messages.Pause(JOB, paused=True)))
                if replies.total() % 1000 == 200:
                    store.add(lap())
                replies[type(client.ask(*next(supply))).__name__] += 1
                states.add(link.status.state)
            client.ask(messages.encode_envelope(1, messages.Open(JOB, VARIANT, BRIEF)))
            slowest = send_oversized(trainer, oversized)
            client.ask(messages.encode_envelope(1, messages.Pause(JOB, paused=True)))
        assert all(turned_away(trainer) for _ in range(strangers))
        previews_a_second = (link.previews - previews) / (time.monotonic() - started)

        store.add(lap())
        link.sync_now()
        wait_for(lambda: link.synced and link.status.state is State.FINISHED, "the real job to end")
        assert trainer.holds(store.path)
        assert not states & {State.GONE, State.REFUSED, State.FAILED}, states
        assert "Traceback" not in trainer.log, trainer.log
        assert not [*folder.rglob("escape*")]
        return {
            "replies": dict(replies),
            "unknown keys turned away": strangers,
            "oversized episodes refused": oversized,
            "slowest such refusal, ms": round(1000 * slowest),
            "real laps delivered": len(store),
            "real client's previews a second": round(previews_a_second, 1),
            "server MB before and after": [m.rss // 2**20 for m in (before, server.memory_info())],
            "log lines": trainer.log.count("\n"),
        }
