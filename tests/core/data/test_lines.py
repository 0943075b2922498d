import bz2
import codecs
import gzip
import lzma
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given as for_all
from hypothesis import settings
from hypothesis import strategies as st

from plait import PlaitError
from plait.data import Limits, read_lines
from plait.data.lines import decode_lines


class Pipe:
    """Gives its bytes in the pieces that they were sent in, and cannot seek."""

    def __init__(self, pieces):
        self.pieces = list(pieces)

    def read(self, size):
        return self.pieces.pop(0) if self.pieces else b""


@settings(derandomize=True, deadline=None, max_examples=150)
@for_all(
    lines=st.lists(st.text("a é中🙂\t\u2028\x85\f\v\x1c", max_size=5), min_size=1, max_size=5),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    codec=st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]),
    flags=st.tuples(st.booleans(), st.booleans()),
    compress=st.sampled_from([bytes, gzip.compress, bz2.compress, lzma.compress]),
    step=st.integers(6, 15),
)
def test_every_way_of_saving_gives_the_same_lines(lines, end, codec, flags, compress, step):
    mark, unended = flags
    text = end.join(lines) + ("" if unended and lines[-1] else end)
    data = (("\ufeff" if mark or codec != "utf-8" else "") + text).encode(codec)
    data = compress(data)
    pipe = Pipe(data[start : start + step] for start in range(0, len(data), step))
    assert list(decode_lines(pipe, "pipe")) == lines


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (b"", []),
        (codecs.BOM_UTF8, []),
        (b"P", ["P"]),
        (b"a\rb\nc\n", ["a\rb", "c"]),
        (b"a\r\r\nb\n\nc\r\n", ["a", "b", "", "c"]),
        (gzip.compress(b"a\n") + gzip.compress(b"b\n") + b"\0\0", ["a", "b"]),
        (gzip.compress(b"abc\n" * 50_000), ["abc"] * 50_000),
    ],
    ids=range(7),
)
def test_edges(write, content, lines):
    assert list(read_lines(write(content, "数据 [1] *.txt"))) == lines


def test_a_line_is_given_before_the_next_is_waited_for():
    pipe = Pipe([b"\n", b"a\r\n", b"b\n"])
    lines = decode_lines(pipe, "pipe")
    assert (next(lines), len(pipe.pieces)) == ("", 2)
    assert (next(lines), len(pipe.pieces)) == ("a", 1)


@pytest.mark.parametrize("name", ["a.txt", "a.gz", "a.bz2", "a.xz"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_compression_is_told_by_content_and_not_by_name(write, name, compress):
    assert list(read_lines(write(compress(b"a\nb\n"), name))) == ["a", "b"]


@pytest.mark.parametrize("encoding", ["latin-1", "cp437", "mac_roman", "gb18030", "big5"])
def test_encoding_names_are_pythons(write, encoding):
    """The web's labels differ: there, latin-1 means cp1252, and cp437 is unknown."""
    content = "中".encode(encoding) if encoding in ("gb18030", "big5") else b"\x80\xe9"
    assert list(read_lines(write(content), encoding)) == [content.decode(encoding)]


@pytest.mark.parametrize("encoding", ["latin-1", "gb18030", "utf-16-le"])
def test_encoding_option(write, encoding, caplog):
    assert list(read_lines(write("Grüße\n".encode(encoding)), encoding)) == ["Grüße"]
    assert not caplog.messages


def test_a_wrong_encoding_does_not_garble_in_silence(write, caplog):
    assert list(read_lines(write("\ufeffGrüße\n"), "latin-1")) == ["Grüße"]
    list(read_lines(write("Grüße\n"), "latin-1"))
    assert "looks like UTF-8" in caplog.text


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (b"a\nb\nGr\xfc\xdfe\n", None, r"txt:3: the byte 0xfc .*`encoding`.*latin-1.*gb18030"),
        (b"a\rb\r\xfc\r", None, "txt:3: the byte"),
        (b"line\n" * 30_000 + b"\xfc\n", None, "txt:30001: the byte"),
        (b"a\n\xe4\xb8", None, "txt:2: the byte 0xe4"),
        (b"a\n\xff\n", "gb18030", "txt:2: the byte 0xff is not valid gb18030"),
        ("ab\n".encode("utf-16-le"), None, "txt:1: .*utf-16-le"),
        ("你好\n".encode("utf-16-be"), None, "txt:1: .*utf-16-be"),
        ("ab\n".encode("utf-16-le"), "utf-16", "txt:1: .*`encoding`"),
        (b"a\n", "base64", "no text encoding"),
        (gzip.compress(b"a\nb\n")[:-5], None, "cut short"),
        (gzip.compress(b"a\nb\n")[:-8] + b"12345678", None, "is damaged"),
        (bz2.compress(b"a\nb\n")[:-5], None, "cut short"),
        (lzma.compress(b"a\nb\n")[:-20] + bytes(20), None, "is damaged"),
        (b"PK\x03\x04\x14\0", "latin-1", "spreadsheet.*CSV"),
        (gzip.compress(b"%PDF-1.7\n"), None, "a PDF"),
    ],
    ids=range(15),
)
def test_bad_bytes(write, content, encoding, message):
    with pytest.raises(PlaitError, match=message):
        list(read_lines(write(content), encoding))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_flipped_byte_in_a_compressed_file_is_never_misread(compress):
    lines = [f"line {n * n}" for n in range(60)]
    content = compress("\n".join(lines).encode())
    for at in range(6, len(content)):
        damaged = content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :]
        with suppress(PlaitError):
            assert list(decode_lines(Pipe([damaged]), "pipe")) == lines


def test_a_line_past_the_limit(write, monkeypatch):
    monkeypatch.setattr(Limits, "line", 100)
    with pytest.raises(PlaitError, match="txt:2: a line is longer than 100"):
        list(read_lines(write("a\n" + "b" * 101)))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("trian.de", "Did you mean 'train.de.gz'"),
        ("Train.DE", "Did you mean 'train.de.gz'"),
        ("elsewhere/train.de", "elsewhere does not exist"),
        ("train.de.gz/inside", "could not be read"),
        ("", "is a folder"),
    ],
)
def test_bad_paths(write, tmp_path, name, message):
    write("", "train.de.gz")
    with pytest.raises(PlaitError, match=message):
        list(read_lines(tmp_path / name))


def test_reading_imports_nothing_heavy(write):
    code = "import sys, plait.data as d; list(d.read_lines(sys.argv[1])); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, write("a\n")], text=True).split()
    assert not {"torch", "numpy", "pyarrow", "datasets", "pydantic"} & set(loaded)
