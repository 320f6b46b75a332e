import hashlib
import io
import os
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from helpers import MAT, rectangle, tree_bytes, write_params, write_photos, write_release

from posefuse.data.store import Store
from posefuse.plumbing import content
from posefuse.plumbing.errors import UserError
from posefuse.sources import download
from posefuse.sources.archives import unpack
from posefuse.sources.locate import locate
from posefuse.study.launch import run_stage
from posefuse.study.planning import make_plans

ZIP, TAR = (archive.name for archive in download.ARCHIVES)
MAT_NAME = Path(MAT).name


@pytest.fixture(scope="module")
def official(tmp_path_factory):
    """A folder with `unpacked/` and the two archives."""
    folder = tmp_path_factory.mktemp("official")
    write_photos(folder / "unpacked/images", 40)
    write_release(folder / "unpacked" / MAT, [[rectangle()]] * 40)
    with zipfile.ZipFile(folder / ZIP, "w") as archive:
        archive.write(folder / "unpacked" / MAT, MAT)
    with tarfile.open(folder / TAR, "w:gz") as archive:
        archive.add(folder / "unpacked/images", "images")
    return folder


def convert_with(folder, **params):
    write_params(folder, {"profile": "mpii", "mpii.data.framing.resolution": 32, **params})
    run_stage("convert")
    return Store(folder / "data/mpii.zarr")


@pytest.fixture
def server(official, monkeypatch, tmp_path):
    """Serves the archives on loopback. Each fault in `server.faults` spoils one answer for the photos."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name, start = self.path.lstrip("/"), int(self.headers["Range"][6:-1])
            httpd.requests.append((name, start))
            fault = httpd.faults.pop(0) if httpd.faults and name == TAR else None
            content = (official / name).read_bytes()[0 if fault == "no ranges" else start :]
            if fault == "corrupt":
                content = content[:-6] + bytes(6)
            self.send_response({"html": 200, "no ranges": 200, "busy": 503, "gone": 404}.get(fault, 206))
            self.send_header("Content-Type", "text/html" if fault == "html" else "application/octet-stream")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:70_000] if fault == "cut" else content)

        def log_message(self, *_):
            pass

    httpd = HTTPServer(("127.0.0.1", 0), Handler)
    httpd.requests, httpd.faults = [], []
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("POSEFUSE_MPII_URL", f"http://127.0.0.1:{httpd.server_port}/")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    archives = [
        download.Archive(name, hashlib.sha256((official / name).read_bytes()).hexdigest()) for name in (ZIP, TAR)
    ]
    monkeypatch.setattr(download, "ARCHIVES", archives)
    monkeypatch.setattr(download, "RETRY_PAUSE", 0)
    monkeypatch.chdir(tmp_path)
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def test_a_download_resumes_states_the_terms_and_happens_once(server, tmp_path, capsys):
    server.faults += ["cut", "busy", "cut"]
    assert len(convert_with(tmp_path)) == 40
    starts = [start for name, start in server.requests if name == TAR]
    assert 0 == starts[0] < starts[1] == starts[2] < starts[3]
    assert "non-commercial research" in capsys.readouterr().out
    convert_with(tmp_path)
    assert len(server.requests) == 5


def test_a_server_that_cannot_resume_starts_again(server, tmp_path, official):
    server.faults += ["cut", "no ranges"]
    convert_with(tmp_path)
    assert (tmp_path / "data/downloads" / TAR).read_bytes() == (official / TAR).read_bytes()


@pytest.mark.parametrize(
    ("faults", "cause"),
    [(["cut", "html"], "a web page"), (["gone"], "404"), (["corrupt"], "damaged"), (["cut"] + ["busy"] * 5, "resumes")],
)
def test_a_failed_download_names_the_cause_and_the_next_try_works(server, tmp_path, faults, cause):
    server.faults += faults
    with pytest.raises(UserError, match=cause):
        convert_with(tmp_path)
    assert len(convert_with(tmp_path)) == 40
    assert (server.requests[-1][1] > 0) == ("cut" in faults)


def test_a_wrong_digest_is_refused(server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "ARCHIVES", (download.Archive(ZIP, "0" * 64),))
    with pytest.raises(UserError, match="SHA-256"):
        convert_with(tmp_path)


def test_planning_downloads_nothing_and_the_archives_are_hashed_once(server, tmp_path, monkeypatch):
    write_params(tmp_path, {"profile": "mpii"})
    planned = make_plans()["convert"]
    assert not server.requests
    convert_with(tmp_path)
    monkeypatch.delattr(content, "file_digest")
    convert_with(tmp_path)
    write_params(tmp_path, {"profile": "mpii"})
    assert make_plans()["convert"] == planned


@pytest.mark.parametrize(
    ("files", "given"),
    [
        ({f"unpacked/{MAT}": f"mpii_human_pose_v1_u12_1/{MAT_NAME}", "unpacked/images": "images"}, ""),
        ({f"unpacked/{MAT}": f"annot/{MAT_NAME}", "unpacked/images": "images"}, "images"),
        ({f"unpacked/{MAT}": f"annot/{MAT_NAME}", "unpacked/images": "images"}, f"annot/{MAT_NAME}"),
        ({f"unpacked/{MAT}": MAT_NAME, "unpacked/images": "mpii_human_pose_v1/images"}, ""),
        ({ZIP: ZIP, "unpacked/images": "images"}, ""),
        ({ZIP: ZIP, TAR: TAR}, ""),
        ({ZIP: ZIP, TAR: TAR}, TAR),
    ],
)
def test_every_layout_gives_the_same_store(official, tmp_path, monkeypatch, files, given):
    for source, name in files.items():
        (target := tmp_path / "home/mes données" / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (official / source).is_dir() else shutil.copyfile)(official / source, target)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    expected = tree_bytes(convert_with(tmp_path, mpii_dir=str(official / "unpacked")).path)
    assert tree_bytes(convert_with(tmp_path, mpii_dir=f"~/mes données/{given}").path) == expected


def test_data_is_known_by_its_content_and_not_by_its_place_or_date(official, tmp_path):
    shutil.copytree(official / "unpacked", mine := tmp_path / "mine", copy_function=shutil.copyfile)
    before = locate(official / "unpacked", tmp_path).digest()
    assert locate(mine, tmp_path).digest() == locate(official / TAR, tmp_path / "unpacked").digest() == before
    photo = mine / "images/1.jpg"
    state = photo.stat()
    photo.write_bytes(photo.read_bytes()[::-1])
    os.utime(photo, ns=(state.st_atime_ns, state.st_mtime_ns))
    assert locate(mine, tmp_path).digest() != before


def files_in(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


@pytest.mark.parametrize(
    ("present", "chosen"),
    [
        (["annotations.json", "old/annotations.csv"], ["annotations.json"]),
        (["annotations.json", "annotations.csv", "notes.json"], ["annotations.csv"]),
        (["annot/train.json", "annot/valid.json", "annot/trainval.json"], ["annot/train.json", "annot/valid.json"]),
        (["train.json", "old/valid.json"], ["train.json"]),
        (["my export.json"], ["my export.json"]),
    ],
)
def test_the_nearest_documented_annotations_are_read_and_named(tmp_path, present, chosen):
    files_in(tmp_path, *present)
    source = locate(tmp_path, tmp_path)
    assert source.annotations == [tmp_path / name for name in chosen]
    assert all(name in str(source) for name in chosen)


def test_equal_candidates_are_not_guessed_between(tmp_path):
    files_in(tmp_path, "monday/annotations.csv", "tuesday/annotations.csv")
    with pytest.raises(UserError, match=r"both .*monday.* and .*tuesday"):
        locate(tmp_path, tmp_path)


def test_a_named_archive_is_read_and_not_its_neighbours(official, tmp_path):
    files_in(tmp_path, "annotations.csv", "images/other.jpg")
    archive = Path(shutil.make_archive(tmp_path / "export", "zip", official / "unpacked"))
    source = locate(archive, tmp_path / ".into")
    assert (source.annotations[0].name, len(list(source.photos.iterdir()))) == (MAT_NAME, 40)


def test_a_wrong_folder_says_what_was_expected(tmp_path):
    with pytest.raises(UserError, match="holds no annotations"):
        locate(tmp_path, tmp_path)
    with pytest.raises(UserError, match="does not exist"):
        locate(tmp_path / "typo", tmp_path)


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../../escaped.jpg"), io.BytesIO())
    with pytest.raises(UserError, match="unsafe"):
        unpack(tmp_path / "a.tar", tmp_path / "into")
    assert not list(tmp_path.rglob("escaped.jpg"))


def test_an_archive_that_unpacks_to_far_more_than_its_size_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros.jpg", bytes(5_000_000))
    with pytest.raises(UserError, match="more than 20 times"):
        unpack(tmp_path / "a.zip", tmp_path / "into")
