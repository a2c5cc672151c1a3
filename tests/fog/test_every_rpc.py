"""What holds for every method of both services: tokens, TLS, and surviving nonsense."""

import logging
from types import SimpleNamespace

import grpc
import pytest
import trustme
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass
from hypothesis import given, settings
from hypothesis import strategies as st

from ndcmh import Client, Credentials, EdgeClient, errors
from ndcmh.protocol.security import Guard
from ndcmh.runtime.serving import Listener
from ndcmh.v1 import cloud_pb2, fog_pb2
from services import cloud_server, fog_server

READ, WRITE = "the-read-token", "the-write-token"
METHODS = [
    method
    for module in (cloud_pb2, fog_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
]
WRITES = {"Upsert", "Delete", "CreateCollection", "UpdateCollection", "DropCollection", "SetAlias"}
WRITES |= {"PublishModel", "DropModel", "Backup", "Index", "Edit"}
WRITES |= {"BeginRollout", "RenewRollout", "FreezeRollout", "FinishRollout", "RollBack"}
every_method = pytest.mark.parametrize("method", METHODS, ids=lambda method: method.full_name)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, drawn_model):
    """A cloud that needs tokens, behind a fog node that holds the write token and has no guard."""
    listener, own = Listener(guard=Guard(READ, WRITE)), Credentials(WRITE)
    with cloud_server(tmp_path_factory.mktemp("guarded"), listener) as server:
        with (
            Client(server.address, own) as cloud,
            fog_server(server.address, credentials=own) as fog,
        ):
            channels = {
                "Cloud": grpc.insecure_channel(server.address),
                "Fog": grpc.insecure_channel(fog.address),
            }
            yield SimpleNamespace(
                cloud=cloud, channels=channels, model=drawn_model, servers=(server, fog)
            )
            for channel in channels.values():
                channel.close()


def status_of(guarded, method, data, token):
    """Send one message, and return the status of the call or else of its first reply."""
    channel = guarded.channels[method.containing_service.name]
    call = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")(
        iter([data]), timeout=30, metadata=[("authorization", f"Bearer {token}")] if token else None
    )
    try:
        reply = GetMessageClass(method.output_type).FromString(next(call, b""))
    except grpc.RpcError as error:
        assert error.details()
        return error.code().name
    finally:
        call.cancel()
    code = reply.error.code if hasattr(reply, "error") else 0
    return next(each.name for each in grpc.StatusCode if each.value[0] == code)


@every_method
def test_every_rpc_needs_the_right_token_even_through_the_fog(guarded, method, caplog):
    caplog.set_level(logging.DEBUG)
    guarded.cloud.publish_model(guarded.model, "default")
    statuses = [status_of(guarded, method, b"", token) for token in (None, "wrong", READ, WRITE)]

    assert statuses[:2] == ["UNAUTHENTICATED"] * 2
    assert (statuses[2] == "PERMISSION_DENIED") == (method.name in WRITES)
    assert statuses[3] in ("OK", "NOT_FOUND", "INVALID_ARGUMENT", "FAILED_PRECONDITION")
    assert not any(token in caplog.text for token in (READ, WRITE, "wrong"))


def messages(descriptor):
    """Return a strategy for messages that are near enough to right to get past the first checks."""
    likely = {"collection": "fuzzed", "name": "other", "modality": "text", "target": "image"}
    likely |= {"text": "red circles", "metadata_json": '{"a": 1}', "code_bytes": 0, "tag": "t"}

    def values(field):
        if field.message_type and field.message_type.GetOptions().map_entry:
            return st.dictionaries(*map(values, field.message_type.fields), max_size=2)
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            one = messages(field.message_type)
        elif field.type == FieldDescriptor.TYPE_STRING:
            one = st.text(max_size=8) | st.sampled_from(
                ["fuzzed", "image", "[" * 2000, "NaN", "é" * 300]
            )
        elif field.type == FieldDescriptor.TYPE_BYTES:
            one = st.binary(max_size=9) | st.sampled_from([0, 4, 8, 16, 32, 40]).flatmap(
                lambda n: st.binary(min_size=n, max_size=n)
            )
        elif field.type == FieldDescriptor.TYPE_BOOL:
            one = st.booleans()
        else:
            one = st.sampled_from([0, 1, 8, 64, 100_000, 2**32 - 1])
        if field.name in likely:
            one = st.sampled_from([True] * 5 + [False]).flatmap(
                lambda usual, odd=one: st.just(likely[field.name]) if usual else odd
            )
        return st.lists(one, max_size=2) if field.is_repeated else one

    fields = {field.name: values(field) for field in descriptor.fields if field.name != "fragment"}
    needed = {
        name: fields.pop(name) for name in ("collection", "modality", "raw") if name in fields
    }
    return st.fixed_dictionaries(needed, optional=fields)


@every_method
def test_malformed_requests_get_a_clear_status(guarded, method):
    kind, code_space = GetMessageClass(method.input_type), guarded.model.model_.code_space
    guarded.cloud.publish_model(guarded.model, "fuzzed")
    guarded.cloud.update_collection("fuzzed", read_only=False)

    def serialised(fields):
        named = {"model": code_space} if "model" in method.input_type.fields_by_name else {}
        return kind(**{**named, **fields}).SerializeToString()

    @settings(max_examples=15 if method.name in ("Backup", "Watch", "List") else 80)
    @given(messages(method.input_type).map(serialised) | st.binary(max_size=20))
    def check(data):
        assert status_of(guarded, method, data, WRITE) in {
            *("OK", "INVALID_ARGUMENT", "OUT_OF_RANGE"),
            *("NOT_FOUND", "ALREADY_EXISTS", "FAILED_PRECONDITION"),
        }

    check()


def pem(issued):
    return {"certificate": issued.cert_chain_pems[0].bytes(), "key": issued.private_key_pem.bytes()}


def test_tls_with_client_certificates_admits_only_their_holders(tmp_path, drawn_model):
    authority, stranger = trustme.CA(), trustme.CA()
    ca, server_pem = authority.cert_pem.bytes(), pem(authority.issue_cert("127.0.0.1"))
    listener = Listener(guard=Guard(client_ca=ca, **server_pem))
    holder = Credentials(ca=ca, **pem(authority.issue_cert("fog.example")))
    with cloud_server(tmp_path, listener) as server:
        for refused in (
            Credentials(),
            Credentials(ca=ca),
            Credentials(ca=ca, **pem(stranger.issue_cert("fog.example"))),
            Credentials(ca=stranger.cert_pem.bytes(), **pem(authority.issue_cert("fog.example"))),
        ):
            with (
                Client(server.address, refused, retry_s=0) as cloud,
                pytest.raises(errors.UnavailableError),
            ):
                cloud.list_collections()
        with Client(server.address, holder) as cloud:
            cloud.publish_model(drawn_model, "default")

        with pytest.raises(errors.InvalidInputError, match="must identify its own callers"):
            fog_server(server.address, credentials=holder).__enter__()
        guard = Guard(READ, WRITE, **server_pem)
        with fog_server(server.address, Listener(guard=guard), credentials=holder) as fog:
            with EdgeClient(fog.address, Credentials(READ, ca=ca)) as edge:
                assert len(edge.search("red circles")) == 1
                with pytest.raises(errors.PermissionDeniedError):
                    edge.index([1], ["red circles"])


@pytest.mark.parametrize("store", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_tls_trusts_the_authorities_in_the_systems_store(tmp_path, monkeypatch, store):
    authority, file = trustme.CA(), tmp_path / "0123abcd.0"
    authority.cert_pem.write_to_path(file)
    (tmp_path / "4567abcd.0").symlink_to("removed")
    listener = Listener(guard=Guard(**pem(authority.issue_cert("127.0.0.1"))))

    def collections():
        with Client(server.address, Credentials(tls=True), retry_s=0) as cloud:
            return cloud.list_collections()

    with cloud_server(tmp_path / "cloud", listener) as server:
        with pytest.raises(errors.UnavailableError):
            collections()
        monkeypatch.setenv(store, str(file if store == "SSL_CERT_FILE" else tmp_path))
        assert collections() == []


def test_beyond_loopback_needs_both_tls_and_a_credential():
    tls, address = pem(trustme.CA().issue_cert("cloud.example")), "0.0.0.0:50051"
    for guard in (Guard(), Guard(READ, WRITE), Guard(**tls)):
        with pytest.raises(errors.InvalidInputError, match="beyond loopback"):
            guard.for_port(address)
    with pytest.raises(errors.InvalidInputError, match="in the clear"):
        Credentials(READ).for_channel("cloud.example:50051")

    assert Guard(write_token=WRITE, **tls).for_port(address) is not None
    assert Guard(allow_insecure=True).for_port(address) is None
    assert WRITE not in repr((Guard(READ, WRITE), Credentials(WRITE)))


def test_tokens_come_from_files_or_the_environment_and_an_empty_one_is_an_error(
    tmp_path, monkeypatch
):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbf" + READ.encode() + b"\r\n")
    monkeypatch.setenv("NDCMH_WRITE_TOKEN", WRITE)
    assert Guard.load(tmp_path / "token") == Guard(READ, WRITE)

    monkeypatch.setenv("NDCMH_WRITE_TOKEN", "")
    with pytest.raises(errors.InvalidInputError, match="NDCMH_WRITE_TOKEN"):
        Guard.load()


@pytest.mark.parametrize("tokens", [("", WRITE), (READ, ""), ("", "")])
def test_an_empty_token_does_not_leave_a_server_open(tokens):
    with pytest.raises(errors.InvalidInputError, match="token"):
        Guard(*tokens)
