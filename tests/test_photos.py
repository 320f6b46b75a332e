import shutil
import unicodedata
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from posefuse.data import photos
from posefuse.data.photos import PhotoFolder, read_photo, write_photo
from posefuse.plumbing.errors import UserError

CLEAN = cv2.resize(np.random.default_rng(0).integers(0, 255, (3, 4, 3), np.uint8), (160, 120))

TWELVE_BITS = (CLEAN[..., ::-1] * (4095 / 255)).astype(np.uint16)


def save_with_stuck_pixel(path):
    values = TWELVE_BITS.copy()
    values[0, 0] = 65535
    cv2.imwrite(str(path), values)


def save_after_thumbnail(path):
    with TiffImagePlugin.AppendingTiffWriter(path, True) as file:
        for pixels, tags in ((CLEAN[::4, ::4], {254: 1}), (CLEAN, {})):
            Image.fromarray(pixels).save(file, "TIFF", tiffinfo=tags)
            file.newFrame()


def save_rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(CLEAN)).save(path, exif=exif, quality=95)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("phone.JPG", save_rotated),
        ("print.jpg", lambda path: Image.fromarray(CLEAN).convert("CMYK").save(path, quality=95)),
        ("été à la plage.png", lambda path: Image.fromarray(CLEAN).convert("RGBA").save(path)),
        ("IMG.HEIC", lambda path: shutil.copyfile(Path(__file__).with_name("clean.heic"), path)),
        ("web.avif", lambda path: Image.fromarray(CLEAN).save(path, quality=95, subsampling="4:4:4")),
        ("camera.tif", lambda path: cv2.imwrite(str(path), TWELVE_BITS)),
        ("camera.png", lambda path: cv2.imwrite(str(path), (CLEAN[..., ::-1] * (1023 / 255)).astype(np.uint16))),
        ("alpha.png", lambda path: cv2.imwrite(str(path), np.dstack([TWELVE_BITS, np.full((120, 160), 65535, "u2")]))),
        ("stuck.png", save_with_stuck_pixel),
        ("previewed.tif", save_after_thumbnail),
        ("deep.png", lambda path: cv2.imwrite(str(path), CLEAN[..., ::-1].astype(np.uint16) * 257)),
    ],
)
def test_photos_as_people_save_them_match_the_clean_one(tmp_path, name, save):
    save(tmp_path / name)
    assert np.abs(read_photo(tmp_path / name).astype(int) - CLEAN).mean() < 2


def test_what_is_transparent_is_white(tmp_path):
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save(tmp_path / "cutout.png")
    assert read_photo(tmp_path / "cutout.png").min() == 255


def test_a_grey_photo_has_three_channels(tmp_path):
    Image.fromarray(CLEAN[..., 0]).save(tmp_path / "grey.png")
    Image.fromarray(CLEAN[..., 0] / np.float32(255)).save(tmp_path / "float.tif")
    cv2.imwrite(str(tmp_path / "signed.tif"), (CLEAN[..., 0] * (4095 / 255)).astype(np.int16))
    for name in ("grey.png", "float.tif", "signed.tif"):
        assert np.array_equal(read_photo(tmp_path / name), CLEAN[..., [0, 0, 0]])


@pytest.mark.parametrize("kept", [0, 0.01, 0.5])
def test_part_of_a_jpeg_is_refused(tmp_path, kept):
    write_photo(path := tmp_path / "cut.jpg", CLEAN)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match=r"cut\.jpg cannot be read"):
        read_photo(path)


def test_an_oversized_photo_is_refused_before_decoding(tmp_path, monkeypatch):
    Image.new("1", (17000, 17000)).save(tmp_path / "huge.png")
    monkeypatch.delattr(photos.cv2, "imdecode")
    with pytest.raises(UserError, match="250 megapixels"):
        read_photo(tmp_path / "huge.png")
    with pytest.raises(Image.DecompressionBombError):  # the host program's guard is still on
        Image.open(tmp_path / "huge.png")


def test_a_failed_write_is_an_error(tmp_path):
    (tmp_path / "taken.jpg").mkdir()
    with pytest.raises(UserError, match="cannot write"):
        write_photo(tmp_path / "taken.jpg", CLEAN)


def test_names_match_across_systems_and_stay_inside_the_folder(tmp_path):
    write_photo(path := tmp_path / "images/day" / unicodedata.normalize("NFD", "Été.JPG"), CLEAN)
    write_photo(tmp_path / "outside.jpg", CLEAN)
    spellings = ["day\\été.jpg", "images/day/Été.JPG", "C:\\work\\images\\day\\Été.JPG", "./day//Été.JPG", "été.jpg"]
    folder = PhotoFolder(tmp_path / "images")
    assert {folder.folder / folder.name_of(name) for name in spellings} == {path}
    assert folder.name_of("../outside.jpg") is folder.name_of("night/été.jpg") is None
