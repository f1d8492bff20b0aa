import os
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw, msgpack

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol import messages
from p3o_teleop.protocol.address import Address
from p3o_teleop.protocol.auth import Invitation, KeyPair, keys_folder, own_keys
from p3o_teleop.protocol.messages import Decision, Plan
from p3o_teleop.variants import random_variant


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("lab-7.example.org:5730", ("lab-7.example.org", 5730)),
        (" tcp://LocalHost:80/ ", ("localhost", 80)),
        ("[::1]:5730", ("::1", 5730)),
        ("*:1", ("0.0.0.0", 1)),
    ],
)
def test_an_address_is_read_as_people_write_it(text, address):
    assert Address.parse(text) == address == Address.parse(str(Address(*address)))


@pytest.mark.parametrize("text", ["", "embeded", "host:", "host:65536", "ipc:///tmp/x", "a;b:1"])
def test_what_is_not_an_address_is_refused_with_the_form(text):
    with pytest.raises(BadInputError, match="HOST:PORT"):
        Address.parse(text)


@given(st.integers(1, 2**63 - 1), st.text(max_size=50), st.integers(0, 1000))
def test_a_request_arrives_as_it_was_sent(number, text, seed):
    request = messages.Open(text, random_variant(seed), Plan(text, seed, only=(text,)))
    envelope = messages.decode_envelope(messages.encode_envelope(number, request))
    assert (envelope.number, messages.decode_body(envelope, messages.Request)) == (number, request)


@given(st.binary(max_size=100))
def test_bytes_that_are_no_message_raise_only_one_error(data):
    with pytest.raises(messages.MalformedError):
        messages.decode_body(messages.decode_envelope(data), messages.Request)


def test_another_version_is_named_even_if_its_messages_differ():
    envelope = messages.Envelope(messages.VERSION + 1, 1, Raw(msgpack.encode({"type": "Novel"})))
    with pytest.raises(
        messages.MalformedError, match=f"version {messages.VERSION + 1} .* {messages.VERSION}"
    ):
        messages.decode_body(messages.decode_envelope(msgpack.encode(envelope)), messages.Request)


def test_a_prompted_frame_must_be_square():
    assert Decision(rgb=bytes(48 * 48 * 3)).prompted.shape == (48, 48, 3)
    assert Decision().prompted is None
    with pytest.raises(ValueError, match="square"):
        Decision(rgb=bytes(100))


def test_a_users_key_is_made_once_and_kept_private(tmp_path, monkeypatch):
    monkeypatch.setenv("P3O_HOME", str(tmp_path))
    keys = own_keys()
    assert own_keys() == keys
    assert repr(keys.secret) not in repr(keys)
    if os.name == "posix":
        modes = [
            stat.S_IMODE(path.stat().st_mode)
            for path in (keys_folder(), keys_folder() / "secret.key")
        ]
        assert modes == [0o700, 0o600]
    (keys_folder() / "secret.key").write_bytes(b"\xff")
    with pytest.raises(BadInputError, match=r"secret\.key: this key is damaged"):
        own_keys()


def test_a_pairing_code_survives_pasting_and_a_clipped_one_is_refused(monkeypatch):
    invitation = Invitation(KeyPair.new().public, KeyPair.new())
    monkeypatch.setenv("P3O_PAIR", f" {invitation.code}\r\n")
    assert Invitation.from_environment() == invitation
    monkeypatch.setenv("P3O_PAIR", invitation.code[:-9])
    with pytest.raises(BadInputError, match="copy the whole line"):
        Invitation.from_environment()
