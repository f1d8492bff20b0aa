"""Who gets in, and what the others are told."""

import re
import socket
from contextlib import closing
from pathlib import Path

import pytest
import zmq

from benchmarks.faults.rig import VARIANT, lap, wait_for
from p3o_recorder.link import open_link, open_watch
from p3o_recorder.link.channel import RefusedError
from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol import messages
from p3o_teleop.protocol.address import Address
from p3o_teleop.protocol.auth import Invitation, own_keys
from p3o_teleop.protocol.messages import State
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
        assert "version 1 and this one version 99" in refused(link)


def test_a_trainer_that_is_not_there_is_reported_and_laps_wait(store):
    store.add(lap(10))
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = Address(*reserved.getsockname())
        with open_link(str(address)) as link:
            link.teach(store.path, VARIANT)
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
