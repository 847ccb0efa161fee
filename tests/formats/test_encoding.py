import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.formats.encoding import Recoder, decode
from monitor.model.values import dump_state, load_state

TEXT = "step 1 █ loss 2.5 🙂\r\nnächste\n"
SAVED = [TEXT.encode(), *(f"\ufeff{TEXT}".encode(f"utf-{form}") for form in (8, "16le", "16be"))]


@pytest.mark.parametrize("data", SAVED)
def test_the_mark_tells_the_encoding(data):
    assert decode(data) == TEXT


@settings(derandomize=True, max_examples=100)
@given(st.sampled_from(SAVED), st.lists(st.integers(1, 9)))
def test_any_cut_with_a_restore_gives_the_same_utf8(data, sizes):
    recoder, out = Recoder(), b""
    for size in [*sizes, len(data)]:
        out, data = out + recoder.feed(data[:size]), data[size:]
        recoder = load_state(dump_state(recoder), Recoder)
    assert out.lstrip(b"\0") == TEXT.encode()


def test_marks_and_stray_bytes_leave_each_line_at_its_offset():
    data = b"\xef\xbb\xbfcaf\xe9 \xe2\x96\nloss 2.5\n"
    assert Recoder().feed(data) == b"\0\0\0caf? ??\nloss 2.5\n"
