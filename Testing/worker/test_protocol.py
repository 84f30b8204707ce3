import json
import struct
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.worker import handler, messages, protocol, serve
from Testing.oblique import make_ball, make_oblique_grid

GRID = make_oblique_grid((4, 3, 2))
SEGMENT = Segment(name="Zoë 李", mask=make_ball(GRID, GRID.centre, 2), color=(0.1, 0.2, 0.3))
MESSAGE = ("task", {"segment": SEGMENT, "warp": Warp(np.eye(4), Field.zeros(GRID)), 7: [None, np.float32(0.5)]})
SIGNATURE = b"SynthReg wire 1\n"
DETERMINISTIC = settings(derandomize=True, deadline=None, max_examples=300, database=None)
JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3) | st.sampled_from(["|O", "<f4", "<U1"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["array", "tuple", "dict", "Grid", "Warp", "Volume", "grid"]), inner)
    ),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("protocol") / "message"


@pytest.fixture(scope="module")
def valid_bytes(path):
    protocol.run_to_completion(protocol.write_message(path, MESSAGE))
    return path.read_bytes()


def consume_bytes(path, data):
    """Return the message in `data`, or None if it is rejected. The file must be deleted in both cases."""
    path.write_bytes(data)
    try:
        return protocol.run_to_completion(protocol.consume_message(path))
    except protocol.DamagedMessageError:
        return None
    finally:
        assert not path.exists()


def modify_header(valid_bytes, mutate_header):
    (length,) = struct.unpack_from("<Q", valid_bytes, len(SIGNATURE))
    start = len(SIGNATURE) + 8
    header = json.loads(valid_bytes[start : start + length])
    mutate_header(header)
    text = json.dumps(header).encode()
    return SIGNATURE + struct.pack("<Q", len(text)) + text + valid_bytes[start + length :]


def test_message_round_trip_preserves_types(path, valid_bytes):
    task, keywords = consume_bytes(path, valid_bytes)
    segment = keywords["segment"]
    assert (task, segment.name, segment.color, keywords[7]) == ("task", "Zoë 李", (0.1, 0.2, 0.3), [None, 0.5])
    assert segment.mask.grid.matches(GRID)
    assert np.array_equal(segment.mask.array, SEGMENT.mask.array)
    assert keywords["warp"].field.vectors.flags.writeable


@pytest.mark.parametrize("array", [np.zeros((0, 3)), np.arange(24).reshape(4, 6)[::-1, ::2].T, np.ones(9 << 20, bool)])
def test_write_message_round_trips_empty_strided_and_large_arrays_in_chunks(path, array):
    yield_count = len(list(protocol.write_message(path, array)))
    assert np.array_equal(protocol.run_to_completion(protocol.consume_message(path)), array)
    assert yield_count == -(-array.nbytes // (8 << 20))


def test_write_message_rejects_unserializable_object(path):
    with pytest.raises(InputError, match="function cannot be sent"):
        protocol.run_to_completion(protocol.write_message(path, {"model": make_ball}))


def test_consume_message_rejects_every_truncation(path, valid_bytes):
    assert all(consume_bytes(path, valid_bytes[:length]) is None for length in range(len(valid_bytes)))


@pytest.mark.parametrize("array", [["|O", [4, 4]], ["<f8", [10**6, 10**6]], ["<f8", [-4, -4]], ["<f8", [2, 8]]])
def test_consume_message_rejects_object_dtype_or_wrong_size_before_allocation(path, valid_bytes, array):
    assert (
        consume_bytes(path, modify_header(valid_bytes, lambda header: header["arrays"].__setitem__(1, array))) is None
    )


@DETERMINISTIC
@given(changes=st.lists(st.tuples(st.integers(0, 900), st.integers(0, 255)), min_size=1, max_size=3))
def test_consume_message_with_corrupt_bytes_returns_consistent_message_or_raises(path, valid_bytes, changes):
    data = bytearray(valid_bytes)
    for offset, value in changes:
        data[offset] = value
    assert_consistent(consume_bytes(path, data))


@DETERMINISTIC
@given(child_indices=st.lists(st.integers(0, 9), min_size=1, max_size=14), value=JSON)
def test_consume_message_with_corrupt_header_value_returns_consistent_message_or_raises(
    path, valid_bytes, child_indices, value
):
    def mutate_header(node):
        for index in child_indices:
            parent, key = node, list(node if isinstance(node, dict) else range(len(node)))[index % len(node)]
            if not isinstance(node := parent[key], list | dict) or not node:
                break
        parent[key] = value

    assert_consistent(consume_bytes(path, modify_header(valid_bytes, mutate_header)))


def assert_consistent(value):
    if isinstance(value, Volume | Field):
        assert (value.array if isinstance(value, Volume) else value.vectors).shape[:3] == value.grid.shape
    children = (
        value.values() if isinstance(value, dict) else vars(value).values() if hasattr(value, "__dict__") else value
    )
    for child in children if isinstance(value, dict | list | tuple | Segment | Warp) else ():
        assert_consistent(child)


def get_reply(directory, request):
    protocol.run_to_completion(protocol.write_message(directory / "request", request))
    serve.Server(directory).process_request(directory / "request")
    return protocol.run_to_completion(protocol.consume_message(directory / "reply-0"))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (("register", {}), "tuple instead of a request"),
        (messages.ProgressEvent("Reading", 0), "ProgressEvent instead of a request"),
        (messages.RegisterRequest(None, [None], None, {}), "failed unexpectedly"),
        (messages.ImageRequest("unknown key", "warped"), "the worker restarted"),
    ],
)
def test_server_replies_with_error_to_invalid_request(tmp_path, message, expected):
    assert expected in get_reply(tmp_path, message).text


@pytest.mark.parametrize("is_new", [False, True])
def test_lookup_in_new_worker_replies_not_cached(tmp_path, is_new):
    assert get_reply(tmp_path, messages.LookupRequest("key", is_new)) is False


def test_every_request_type_has_a_handler():
    request_types = {cls for name, cls in vars(messages).items() if name.endswith("Request")}
    handled_types = set(vars(handler.RequestHandler)["handle_request"].dispatcher.registry)
    assert request_types - handled_types == {messages.Request, messages.ResultRequest}


def test_request_round_trip_is_frozen_and_rejects_unknown_field(path):
    protocol.run_to_completion(protocol.write_message(path, messages.ImageRequest("key", "warped")))
    data = path.read_bytes()
    request = consume_bytes(path, data)
    assert (type(request), vars(request)) == (messages.ImageRequest, {"key": "key", "name": "warped"})
    with pytest.raises(FrozenInstanceError):
        request.name = "jacobian"
    assert consume_bytes(path, data.replace(b'"name"', b'"nome"')) is None
