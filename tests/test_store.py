import json
import shutil
from collections import namedtuple

import numpy as np
import pytest
import torch
import zarr
from helpers import SETTINGS, rectangle, tree_bytes, write_photos, write_release

from posefuse.data import store_writer
from posefuse.data.dataset import PoseDataset
from posefuse.data.geometry import transform
from posefuse.data.store import Store
from posefuse.data.summary import summarise
from posefuse.plumbing.errors import UserError
from posefuse.sources import convert as conversion
from posefuse.sources.mpii import read_mpii

SHARD = "images/c/1/0/0/0"


@pytest.fixture
def convert(tmp_path, monkeypatch):
    monkeypatch.setattr(store_writer, "MOST_SHARD_ROWS", 8)

    def run(name="s.zarr", photos=24, workers=2, people=1, **options):
        if not (tmp_path / "images").exists():
            write_photos(tmp_path / "images", photos)
        entry = [rectangle(), rectangle(annopoints={"point": {"id": 0, "x": 80, "y": 5}})][:people]
        annotations = read_mpii(write_release(tmp_path / "a.mat", [entry] * photos))
        conversion.convert(annotations, tmp_path / "images", tmp_path / name, SETTINGS, workers=workers, **options)
        return Store(tmp_path / name)

    return run


def read_all(path):
    store = Store(path)
    return store.crops(np.arange(len(store)))


def test_plain_zarr_reads_what_posefuse_reads(convert):
    store = convert(photos=21)
    group = zarr.open(store.path, mode="r")
    assert np.array_equal(group["images"][:], read_all(store.path))
    assert (group["images"].chunks[0], group["images"].shards[0], group.attrs["format_version"]) == (1, 8, 3)
    assert group["joints"][0, 0].tolist() == [29, 19]
    assert group["image"][3] == "3.jpg"


def test_bytes_do_not_depend_on_the_worker_count(convert):
    assert tree_bytes(convert("one.zarr", workers=1).path) == tree_bytes(convert("five.zarr", workers=5).path)


def flip_byte(at):
    def flip(path):
        content = bytearray(path.read_bytes())
        content[at] ^= 1
        path.write_bytes(content)

    return flip


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "altered": flip_byte(12),
    "altered near its end": flip_byte(-14),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", [SHARD, "joints/c/0/0/0", "images/zarr.json", "zarr.json"])
def test_damage_names_the_store_and_the_mend(convert, name, damage):
    path = convert().path
    DAMAGE[damage](path / name)
    with pytest.raises(UserError, match=rf"(?s){path} is damaged.*posefuse discard"):
        read_all(path)


def test_a_shard_swapped_after_opening_is_noticed(convert):
    store = convert()
    shutil.copyfile(store.path / "images/c/0/0/0/0", store.path / SHARD)
    with pytest.raises(UserError, match="image 8 is not the one"):
        store.crops(np.array([8]))


def test_a_newer_format_is_refused_by_name(convert):
    path = convert().path
    metadata = json.loads((path / "zarr.json").read_text())
    metadata["attributes"]["format_version"] = 4
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(UserError, match="format version 4"):
        Store(path)


def test_a_mistyped_path_creates_nothing(tmp_path):
    with pytest.raises(UserError, match="no store"):
        Store(tmp_path / "typo.zarr")
    assert not list(tmp_path.iterdir())


def test_an_interrupted_conversion_keeps_the_good_store(convert, monkeypatch, tmp_path):
    before = tree_bytes(convert().path)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(conversion, "write_labels_and_seal", interrupt)
    for name in ("s.zarr", "new.zarr"):
        with pytest.raises(KeyboardInterrupt):
            convert(name)
    assert tree_bytes(tmp_path / "s.zarr") == before
    assert not (tmp_path / "new.zarr").exists()

    (tmp_path / "s.zarr").rename(tmp_path / ".s.zarr.retired")  # as a kill between the two renames leaves it
    with pytest.raises(KeyboardInterrupt):
        convert()
    assert tree_bytes(tmp_path / "s.zarr") == before


def test_only_a_store_of_ours_is_overwritten(convert, tmp_path):
    (convert().path / "notes.txt").write_text("mine")
    zarr.create_group(tmp_path / "theirs.zarr").create_array("images", shape=(1,), dtype="u1")
    (convert("nested.zarr").path / "images/mine.jpg").write_text("mine")
    before = tree_bytes(tmp_path)
    for name in ("s.zarr", "nested.zarr", "theirs.zarr", "images", "a.mat"):
        with pytest.raises(UserError, match="left alone"):
            convert(name)
    assert before.items() <= tree_bytes(tmp_path).items()


def test_free_space_is_checked_first(convert, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(UserError, match="the store needs"):
        convert()


def test_a_few_lost_photos_are_counted_and_many_are_an_error(convert, tmp_path):
    write_photos(tmp_path / "images", 199)
    (tmp_path / "images/5.jpg").write_bytes((tmp_path / "images/5.jpg").read_bytes()[:3000])
    store = convert(photos=200)
    assert summarise(store)["skipped"] == {"photo missing": 1, "photo unreadable": 1}
    assert summarise(store)["skipped_photos"] == {"199.jpg": "photo missing", "5.jpg": "photo unreadable"}
    assert len(read_all(store.path)) == 198
    with pytest.raises(UserError, match=rf"51 of 250 .* {tmp_path}/images, such as 199.jpg"):
        convert(photos=250)
    assert len(convert(photos=250, partial_photos=True)) == 198


def test_a_validation_list_is_the_test_set_and_its_photos_leave_training(convert, tmp_path):
    listed = read_mpii(write_release(tmp_path / "list.mat", [[rectangle()]] * 4)).people
    store = convert(people=2, listed=listed)
    assert store.image[store.rows("test")].tolist() == ["0.jpg", "1.jpg", "2.jpg", "3.jpg"]
    assert not set(store.image[store.split != 2]) & {person.image for person in listed}
    assert store.attributes["skipped"] == {"in a held-out photo or a copy of one": 4}


def test_the_torch_data_set(store):
    dataset = PoseDataset(store.path, "test", size=48)
    batch = next(iter(torch.utils.data.DataLoader(dataset, batch_size=4, num_workers=1)))
    assert np.array_equal(PoseDataset(store.path).rows, store.rows("train"))
    assert batch["image"].shape == (4, 3, 48, 48)
    assert np.allclose(
        transform(batch["to_photo"].numpy(), batch["joints"].numpy()), store.joints[dataset.rows[:4]], atol=1e-3
    )
