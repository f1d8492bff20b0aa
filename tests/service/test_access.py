"""Who gets in, and what the others are told."""

import re
import socket
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest
import zmq

from benchmarks.faults.rig import BRIEF, VARIANT, lap, wait_for
from p3o_recorder.link import open_link, open_watch
from p3o_recorder.link.channel import RefusedError
from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol import messages
from p3o_teleop.protocol.address import Address
from p3o_teleop.protocol.auth import Invitation, own_keys
from p3o_teleop.protocol.messages import State
from p3o_trainer.service.command import serve
from p3o_trainer.service.server import hide_paths
from tests.commands import refusal


@pytest.fixture
def become(trainer, monkeypatch, tmp_path):
    """Go on as the user of another machine."""

    def become(name, code=""):
        monkeypatch.setenv("P3O_HOME", str(tmp_path / name))
        monkeypatch.setenv("P3O_PAIR", code)

    return become


def refused(link):
    return wait_for(lambda: (now := link.status).state is State.REFUSED and now.detail, "refusal")


def admitted(link):
    return wait_for(lambda: link.status.methods, "a status")


def test_a_machine_that_never_paired_is_told_how_to(trainer, become):
    become("stranger")
    with open_link(trainer.address) as link:
        assert "p3o serve --bind" in refused(link)


def test_a_pairing_line_admits_one_machine_until_its_file_is_deleted(trainer, become):
    code, secret = trainer.codes()[-1], own_keys().secret
    become("laptop", code)
    for _ in range(2):
        with open_link(trainer.address) as link:
            admitted(link)
    assert trainer.codes()[-1] != code

    become("second laptop", code)
    with open_link(trainer.address) as link:
        assert "does not allow this key" in refused(link)

    become("laptop")
    with open_link(trainer.address) as link:
        admitted(link)
        Path(re.findall(r"to end its access, delete (.*)", trainer.log)[-1]).unlink()
        assert "allow" in refused(link)

    shown = trainer.log + str([each.cmdline() for each in trainer.family().values()])
    for key in secret, *own_keys():
        assert key.hex() not in shown
    assert code not in shown


def test_a_paired_machine_sees_no_paths_and_has_a_disk_limit(trainer, become, store):
    become("laptop", trainer.codes()[-1])
    with open_link(trainer.address) as link:
        link.train_on(store.path, VARIANT, BRIEF)
        name = wait_for(lambda: link.synced and link.status.run, "a run")
        assert name in [run.name for run in trainer.runs()]

        # The limit has room for one new run, and not for a second.
        link.restart()
        assert "0.031 GB" in wait_for(
            lambda: "GB" in (text := link.status.detail) and text, "the refusal"
        )
        assert link.status.run == name

    with closing(trainer.channel()) as channel:
        assert "/" not in channel.ask(messages.Watch(None), messages.Update).status.run
        with pytest.raises(RefusedError, match="--disk-limit"):
            channel.ask(messages.Open("another", VARIANT, BRIEF), messages.Done)
        job = messages.Upload(link._job(), "large", 40_000_000, 0, b"x")
        with pytest.raises(RefusedError, match="--disk-limit"):
            channel.ask(job, messages.Received)


@pytest.mark.parametrize(
    ("reason", "shown"),
    [
        ("/srv/my lab/jobs/3f/job.json is damaged", "job.json is damaged"),
        (
            "[Errno 13] Permission denied: '/var/tmp/x.lock'",
            "[Errno 13] Permission denied: 'x.lock'",
        ),
        (r"the best policy is kept in C:\\data\\runs\\a", "the best policy is kept in a"),
        ("cannot write in /srv/my lab", "cannot write in /_"),
        ("bad and/or idle at 50 frames/s", "bad and/or idle at 50 frames/s"),
    ],
)
def test_paths_are_cut_from_the_text_of_a_reply(reason, shown):
    folder = Path("/srv/my lab")
    assert hide_paths(messages.Refusal(reason), folder).reason == shown
    update = messages.Update(messages.Status(detail=reason, run="/srv/my lab/runs/a"))
    assert hide_paths(update, folder).status == messages.Status(detail=shown, run="a")


def test_a_tunnel_that_drops_the_handshake_is_not_blamed_on_the_key():
    def drop_every_connection():
        with suppress(OSError):
            while True:
                tunnel.accept()[0].close()

    with socket.create_server(("127.0.0.1", 0)) as tunnel:
        threading.Thread(target=drop_every_connection, daemon=True).start()
        with open_link(str(Address(*tunnel.getsockname()))) as link:
            status = wait_for(lambda: (now := link.status).detail and now, "a report")
    assert status.state is State.GONE
    assert "key" not in status.detail


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"show": Path("run"), "workspace": Path("p3o-data")}, "--workspace"),
        ({"show": Path("run"), "device": "cpu"}, "--device"),
        ({"show": Path("run"), "disk_limit": 1}, "--disk-limit"),
        ({"embedded": True, "bind": "127.0.0.1:0"}, "--bind"),
        ({"disk_limit": 0}, "--disk-limit"),
        ({"disk_limit": float("nan")}, "--disk-limit"),
    ],
)
def test_serve_refuses_an_option_that_it_could_not_honour(options, named):
    with pytest.raises(BadInputError, match=named):
        serve(**options)


def test_an_invitation_is_good_for_nothing_but_pairing(trainer, monkeypatch):
    monkeypatch.setenv("P3O_PAIR", trainer.codes()[-1])
    guest = trainer.channel(Invitation.from_environment().guest)
    with closing(guest), pytest.raises(RefusedError, match="allow"):
        guest.ask(messages.Watch(None), messages.Update)


def test_a_client_with_no_encryption_gets_no_further_than_the_handshake(trainer):
    events = zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED
    with zmq.Context() as context, context.socket(zmq.DEALER) as plain:
        plain.linger = 0
        with plain.get_monitor_socket(events) as monitor:
            plain.connect(f"tcp://{trainer.address}")
            assert (
                zmq.utils.monitor.recv_monitor_message(monitor)["event"] == zmq.EVENT_DISCONNECTED
            )
            plain.disable_monitor()


def test_another_version_is_refused_by_number(trainer, monkeypatch):
    monkeypatch.setattr(messages, "VERSION", 99)
    with open_link(trainer.address) as link:
        assert "version 2 and this one version 99" in refused(link)


def test_a_trainer_that_is_not_there_is_reported_and_laps_wait(store):
    store.add(lap(10))
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = Address(*reserved.getsockname())
        with open_link(str(address)) as link:
            link.train_on(store.path, VARIANT)
            wait_for(lambda: link.status.state is State.GONE and link.unsent == 1, "the news")
            assert str(address) in link.status.detail
            assert not link.synced


def test_a_port_in_use_gets_one_line_and_nothing_is_written(trainer, become, tmp_path):
    become("new user")
    line = refusal("serve", "--bind", trainer.address, cwd=tmp_path)
    assert trainer.address in line
    assert "in use" in line
    assert not [*tmp_path.iterdir()]


def test_what_is_neither_a_run_nor_an_address_is_refused(become, tmp_path, monkeypatch):
    become("new user")
    monkeypatch.chdir(tmp_path)
    for target, cause in ("runs/typo", "no such run"), (".", "not a run"), (None, "no trainer"):
        with pytest.raises(BadInputError, match=cause):
            open_watch(target)
    with pytest.raises(BadInputError, match="embedded, none or an address"):
        open_link("embeded")
    assert not [*tmp_path.iterdir()]
