import bz2
import errno
import gzip
import io
import lzma
import tarfile
import zipfile
from random import Random

import pytest

from chainflow import StepFailed
from chainflow.steps.chunk.files import input as input_module
from chainflow.steps.chunk.files import output as output_module
from chainflow.steps.chunk.files import packing
from tests.steps.chunk.bench import numbered


def zipped(*members, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return stream.getvalue()


PACK = {
    ".gz": gzip.compress,
    ".bz2": lambda content: bz2.compress(content, 1),
    ".xz": lambda content: lzma.compress(content, preset=0),
    ".zip": lambda content: zipped(("in.csv", content)),
}
UNPACK = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    ".zip": lambda packed: zipfile.ZipFile(io.BytesIO(packed)).read("out.csv"),
}
ROWS = numbered(300).encode()
each_packing = pytest.mark.parametrize("suffix", PACK)


def unpacked(name, content):
    result = io.BytesIO()
    packing.unpack(name, io.BytesIO(content), result)
    return result.getvalue()


def refusal(name, content):
    with pytest.raises(StepFailed) as caught:
        unpacked(name, content)
    return str(caught.value)


@pytest.fixture
def table(bench):
    bench.sql("CREATE TABLE t (id INTEGER, amount INTEGER CHECK (amount >= 0))")
    return lambda: [id for (id,) in bench.sql("SELECT id FROM t ORDER BY id")]


@each_packing
def test_a_packed_file_resumes_after_it_is_mended_and_is_unpacked_once_an_attempt(
    bench, table, suffix, monkeypatch
):
    name, calls = f"IN.CSV{suffix.upper()}", []
    monkeypatch.setattr(input_module, "unpack", lambda *given: calls.append(1) or packing.unpack(*given))
    # Values of two lines make the reader seek backwards.
    bench.write(name, PACK[suffix](numbered(300, bad=[250]).replace(",7\n", ',"7\n"\n').encode()))
    assert bench.failure({"csv": name}, size=100).startswith(f"{name}:252: ")
    assert table() == list(range(1, 201))
    bench.write(name, PACK[suffix](numbered(300).replace(",7\n", ',"7\n"\n').encode()))
    assert bench.run({"csv": name}, size=100) == (300, 300, 0, 0)
    assert (table(), len(calls)) == (list(range(1, 301)), 2)


@each_packing
def test_nothing_is_loaded_until_the_whole_file_has_come(bench, table, suffix):
    name, whole = f"in.csv{suffix}", PACK[suffix](ROWS)
    bench.write(name, whole[:-3])
    assert bench.failure({"csv": name}, size=10).startswith(f"{name} is cut off at byte {len(whole) - 3:,}")
    assert table() == []
    bench.write(name, whole)
    bench.run({"csv": name}, size=100)
    assert table() == list(range(1, 301))


@each_packing
def test_no_cut_and_no_flipped_bit_gives_other_rows(suffix):
    name, content = f"in{suffix}", numbered(30).encode()
    whole, random = PACK[suffix](content), Random(1)
    for at in range(len(whole)):
        assert refusal(name, whole[:at]).startswith(f"{name} is cut off")
        try:
            found = unpacked(
                name, whole[:at] + bytes([whole[at] ^ 1 << random.randrange(8)]) + whole[at + 1 :]
            )
        except StepFailed as error:
            found = content if str(error).startswith(name) else error
        assert found == content


def test_a_bad_checksum_is_found_before_any_row_is_loaded(bench, table):
    whole = gzip.compress(ROWS)
    bench.write("in.csv.gz", whole[:-8] + bytes(4) + whole[-4:])
    said = bench.failure({"csv": "in.csv.gz"}, size=10)
    assert said.startswith(
        f"in.csv.gz is corrupt at or before byte {len(whole):,}, with 301 lines unpacked: CRC"
    )
    assert table() == []


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz"])
def test_joined_files_are_read_to_the_end_or_refused(suffix):
    first, second = PACK[suffix](b"a\n"), PACK[suffix](b"b\n")
    assert unpacked(f"in{suffix}", first + bytes(8) + second + bytes(4)) == b"a\nb\n"
    assert "is corrupt" in refusal(f"in{suffix}", first + b"X" + second[1:])


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_may_have_folders_and_what_macos_adds(method):
    others = ("day/", ""), ("__MACOSX/day/._in.csv", "x"), ("day/.DS_Store", "x")
    assert unpacked("in.zip", zipped(*others, ("day/in.csv", ROWS), method=method)) == ROWS


def test_a_zip_must_hold_one_readable_file():
    assert "holds 2 files, and a reader takes one: a.csv" in refusal(
        "in.zip", zipped(("a.csv", ""), ("b.csv", ""))
    )
    assert refusal("in.zip", zipped()).startswith("in.zip holds no file.")
    locked = bytearray(zipped(("a.csv", ROWS)))
    locked[locked.rindex(b"PK\1\2") + 8] |= 1
    assert refusal("in.zip", locked).startswith("in.zip is encrypted: a.csv needs a password.")


def test_a_file_must_be_what_its_name_says(bench):
    assert refusal("in.gz", ROWS).startswith("in.gz is not a .gz file")
    assert refusal("in.gz", gzip.compress(tarfile.TarInfo("a.csv").tobuf())).startswith(
        "in.gz holds a tar archive."
    )
    bench.write("in.csv", gzip.compress(ROWS))
    assert "the name of a packed file must end in .gz" in bench.failure(write={"csv": "out.csv"})


@each_packing
def test_a_file_that_unpacks_too_far_is_refused_early(suffix, monkeypatch):
    monkeypatch.setattr(packing, "ALWAYS_ALLOWED_BYTES", 2**20)
    assert len(unpacked(f"in{suffix}", PACK[suffix](bytes(2**20)))) == 2**20
    result = io.BytesIO()
    with pytest.raises(StepFailed, match=r"unpacks too far: .* Past 1 MiB, a file may unpack to 200 times"):
        packing.unpack(f"in{suffix}", io.BytesIO(PACK[suffix](bytes(2**22))), result)
    assert result.tell() < 2**21


@each_packing
def test_a_writer_packs_its_file_after_a_restart_too(bench, suffix):
    write = {"csv": f"out.csv{suffix}"}
    bench.write("in.csv", numbered(30) + "31\n")
    bench.failure(write=write, size=10)
    assert not (bench.root / write["csv"]).exists()
    bench.write("in.csv", numbered(31))
    bench.run(write=write, size=10)
    assert UNPACK[suffix]((bench.root / write["csv"]).read_bytes()).decode().split() == numbered(31).split()
    assert not list(bench.root.glob(".out*"))


@pytest.mark.parametrize("name", ["out.tar.gz", "out.csv.zst", "out.7Z"])
def test_plain_text_is_never_written_under_the_name_of_another_archive(bench, name):
    bench.write("in.csv", ROWS)
    assert "neither reads nor writes" in bench.failure(write={"csv": name})


def test_a_zip_is_written_under_a_name_that_the_locale_does_not_decode():
    packing.pack("J\udcc3\udcb6rg \udcff.csv.zip", io.BytesIO(ROWS), packed := io.BytesIO())
    assert zipfile.ZipFile(packed).read("Jörg \ufffd.csv") == ROWS


def test_an_older_file_does_not_pass_for_one_that_could_not_be_packed(bench, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write = {"csv": "out.csv.gz"}
    bench.write("in.csv", ROWS)
    for _ in range(2):  # As when the step is killed just before it ends.
        assert bench.run(write=write) == (300, 300, 0, 0)

    bench.start_over()
    monkeypatch.setattr(output_module, "pack", fill_the_disk)
    assert bench.failure(write=write) == "cannot write out.csv.gz: No space left on device."
    (draft,) = bench.root.glob(".out*")
    draft.unlink()
    assert "held what was written so far" in bench.failure(write=write)


def test_a_file_that_has_no_room_to_unpack_loads_nothing(bench, table, monkeypatch):
    class FullDisk(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(input_module.tempfile, "TemporaryFile", FullDisk)
    bench.write("in.csv.gz", gzip.compress(ROWS))
    assert "No space left on device. Start chainflow with TMPDIR set" in bench.failure({"csv": "in.csv.gz"})
    assert table() == []
