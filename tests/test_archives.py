import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from trees import counts, png, read, refusal, told, tree

from vitcl.data.checking import readable
from vitcl.errors import DataError


def zipped(members, name="birds.zip"):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return name


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_reads_as_its_folder_does(kind):
    tree("birds/train/{café,wren}/{1,2..b}.png birds/test/wren/3.png birds/train/wren/x.dng __MACOSX/birds/._1.png")
    source = read(file := Path(shutil.make_archive("birds", kind, "data")).name)
    assert counts(source) == counts(read("data")) == "café:2 wren:2 | wren:1"
    assert f"{file}/birds/train/wren/x.dng" in told(source)
    assert counts(read(f"{file}/birds/test")) == "wren:1"


def test_the_names_that_macs_and_windows_write():
    content = Path(zipped({"cafXX/1.png": png(1), "wren\\2.png": png(2)})).read_bytes()
    Path("mac.zip").write_bytes(content.replace(b"cafXX", "café".encode()))  # UTF-8, without the flag that says so
    Path("dos.zip").write_bytes(content.replace(b"cafXX", b"caf\x82s"))
    assert counts(read("mac.zip")) == "café:1 wren:1" and "not in UTF-8" in refusal("dos.zip")


def test_a_changed_archive_is_unpacked_again_and_a_bad_member_is_named_by_the_archive():
    assert counts(read(zipped({"owl/1.png": png(1)}))) == "owl:1"
    with pytest.raises(DataError, match=r"\n  birds\.zip/wren/2\.png: "):
        readable([read(zipped({"owl/1.png": png(1), "wren/2.png": b""})).train])


@pytest.mark.parametrize("name", ["../escaped.png", "owl/../../escaped.png", "..\\escaped.png"])
def test_a_zip_member_cannot_leave_its_folder(name):
    assert "outside its folder" in refusal(zipped({"owl/1.png": png(1), name: png(2)}))


@pytest.mark.parametrize(("kind", "name"), [(tarfile.REGTYPE, "../x.png"), (tarfile.SYMTYPE, "owl/x.png")])
def test_a_tar_member_cannot_leave_its_folder(kind, name, tmp_path):
    with tarfile.open("birds.tar", "w") as archive:
        member = tarfile.TarInfo(name)
        member.type, member.linkname = kind, str(tmp_path / "private.png")
        archive.addfile(member, io.BytesIO())
    assert "Cannot unpack birds.tar" in refusal("birds.tar")


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_that_is_too_large_or_cut_short_is_refused_and_leaves_nothing(kind, monkeypatch, tmp_path):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    file = Path(shutil.make_archive("birds", kind, tree("owl/1.png", {"owl/zeros.png": bytes(2_000_000)})))
    monkeypatch.setenv("VITCL_ARCHIVE_GB", "0.001")
    assert "more than 0.001 GB" in refusal(file)
    monkeypatch.setenv("VITCL_ARCHIVE_GB", "inf")
    file.write_bytes(file.read_bytes()[:900])
    assert "Cannot unpack" in refusal(file) and not list((tmp_path / "tmp").iterdir())


def test_names_that_differ_in_case_are_both_kept_or_refused(monkeypatch):
    members = {"owl/a.png": png(1), "owl/a.PNG": png(2), "wren/b.png": png(3)}
    assert counts(read(zipped(members))) == "owl:2 wren:1"
    monkeypatch.setattr(Path, "samefile", lambda one, other: str(one).lower() == str(other).lower())  # as on macOS
    assert "cannot hold both of its members owl/a.png and owl/a.PNG" in refusal(zipped(members, "more.zip"))


def test_a_python_that_cannot_unpack_tar_files_safely_says_so(monkeypatch):
    tree("{owl,wren}/1.png")
    file = shutil.make_archive("birds", "tar", "data")
    monkeypatch.delattr(tarfile, "data_filter")
    assert "Python 3.11.4" in refusal(file)
