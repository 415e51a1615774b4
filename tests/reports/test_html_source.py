"""What of this machine's files gets into a page."""

import os
from pathlib import Path

import pytest
from reports.profiles import profile, shop

from selfprof._model.profile import Frame
from selfprof._reports import html, source


def sampled(path, line=1):
    return profile(([Frame("app.work", "python", str(path), line, 1)], 100))


def test_only_lines_near_samples_are_included(tmp_path):
    path = tmp_path / "app.py"
    path.write_text("".join(f"line_{number}_\n" for number in range(1, 20)))
    page = html.encode(sampled(path, 10))
    assert [n for n in range(1, 20) if b"line_%d_" % n in page] == [8, 9, 10, 11, 12]


def test_source_can_be_left_out(cli):
    Path("app.py").write_text("private_code()\n")
    data = sampled(Path("app.py").resolve())
    assert b"private_code" not in html.encode(data, source=False)
    for command in ["report", "a.pb.gz"], ["diff", "a.pb.gz", "a.pb.gz"]:
        for flags in [], ["--no-source"]:
            cli(*command, "-o", "a.html", *flags, a=data)
            assert ("private_code" in Path("a.html").read_text()) == (not flags)


def test_what_a_filter_dropped_is_not_in_the_page(cli):
    cli("report", "a.pb.gz", "--endpoint", "GET /search", "-o", "a.html", a=shop())
    assert "app.score" in Path("a.html").read_text()
    assert "cart" not in Path("a.html").read_text()


@pytest.mark.parametrize("name", ["notes.env", "link.py", "fifo.py", "big.py", "dir.py", "a\0.py"])
def test_only_code_files_of_bounded_size_are_read(tmp_path, monkeypatch, name):
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 100)
    (tmp_path / "notes.env").write_text("private_text\n")
    (tmp_path / "link.py").symlink_to("notes.env")
    (tmp_path / "big.py").write_text("private_text\n" * 10)
    (tmp_path / "dir.py").mkdir()
    os.mkfifo(tmp_path / "fifo.py")
    assert b"private_text" not in html.encode(sampled(tmp_path / name))


@pytest.mark.parametrize(
    "content",
    [
        b"# coding: latin-1\nx = '\xe9'\n",
        b"\xef\xbb\xbf#\r\nx = '\xc3\xa9'\r\n",
        b"# \x0c page\nx = '\xc3\xa9'",
        b"# coding: rot13\nx = '\xc3\xa9'",
    ],
)
def test_lines_are_counted_and_decoded_as_python_does(tmp_path, content):
    path = tmp_path / "app.py"
    path.write_bytes(content)
    assert source.excerpts({str(path): {2}}, 0)[str(path)].lines[2] == "x = 'é'"
