import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.formats.encoding import Recoder, decode, to_utf8
from monitor.model.values import dump_state, load_state

TEXT = "step 1 █ loss 2.5 🙂\r\nnächste\n"
SAVED = [
    TEXT.encode(),
    TEXT.encode("utf-8-sig"),
    *(TEXT.encode(f"utf-{bits}-{order}") for bits in (16, 32) for order in ("le", "be")),
    *(f"\ufeff{TEXT}".encode(f"utf-{bits}-{order}") for bits in (16, 32) for order in ("le", "be")),
]


@settings(derandomize=True, max_examples=200)
@given(st.sampled_from(SAVED), st.lists(st.integers(1, 9)))
def test_any_cut_with_a_restore_gives_the_same_utf8(data, sizes):
    recoder, out = Recoder(), b""
    for size in [*sizes, len(data)]:
        out, data = out + recoder.feed(data[:size]), data[size:]
        recoder = load_state(dump_state(recoder), Recoder)
    assert out + recoder.flush() == TEXT.encode()


@pytest.mark.parametrize("data", [b"ok", b"caf\xe9 1\n", b"\0\0\0\0\0after a hole"])
def test_other_bytes_pass_untouched(data):
    assert to_utf8(data) == data


def test_marks_of_appended_pieces_are_dropped():
    assert to_utf8("one\n".encode("utf-16") + "two\n".encode("utf-16")) == b"one\ntwo\n"


def test_a_flush_inside_the_mark_does_not_spoil_the_rest():
    recoder = Recoder()
    assert recoder.feed(codecs.BOM_UTF16_LE[:1]) + recoder.flush() == b""
    assert recoder.feed("loss".encode("utf-16")[1:]) == b"loss"


def test_text_that_is_not_utf8_is_read_as_western():
    assert decode("café “x”.".encode("cp1252")) == "café “x”."
