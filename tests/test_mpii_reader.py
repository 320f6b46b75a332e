import numpy as np
import pytest
from helpers import MAT, SETTINGS, SHARED, needs_mpii, rectangle, write_release
from hypothesis import given
from hypothesis import strategies as st

from posefuse.data.store import split_of
from posefuse.plumbing.errors import UserError
from posefuse.sources import annotations as limits
from posefuse.sources.division import divide
from posefuse.sources.grouping import find_listed, group_activities, group_videos
from posefuse.sources.matlab import read_mat, struct_array, structs, write_mat
from posefuse.sources.mpii import parse_person, read_mpii
from posefuse.sources.readers import read_annotations

EMPTY = np.zeros((0, 0))
VISIBILITY = [(1, True), (0, False), ("1", True), ("0", False), (EMPTY, True), (None, True)]
coordinates = st.one_of(
    st.integers(0, 255).map(np.uint8),
    st.integers(0, 4000).map(np.uint16),
    st.integers(-300, 4000).map(np.int16),
    st.floats(-300, 4000),
)
joints = st.dictionaries(
    st.integers(0, 15), st.tuples(coordinates, coordinates, st.sampled_from(VISIBILITY)), min_size=1
)


@given(st.lists(st.lists(joints, min_size=1, max_size=3), min_size=1, max_size=3), st.randoms())
def test_any_mix_of_counts_types_and_field_orders_is_read(tmp_path_factory, entries, random):
    def shuffled(fields):
        kept = [(name, value) for name, value in fields.items() if value is not None]
        return dict(random.sample(kept, len(kept)))

    def written(person):
        points = [shuffled({"id": id, "x": x, "y": y, "is_visible": seen[0]}) for id, (x, y, seen) in person.items()]
        return shuffled(rectangle(annopoints={"point": struct_array(points)}, extra="ignored"))

    path = write_release(tmp_path_factory.getbasetemp() / "any.mat", [list(map(written, entry)) for entry in entries])
    for read, person in zip(read_mpii(path).people, (person for entry in entries for person in entry), strict=True):
        assert np.flatnonzero(read.labelled).tolist() == sorted(person)
        for joint, (x, y, (_, visible)) in person.items():
            assert read.joints[joint].tolist() == [float(x) - 1, float(y) - 1]
            assert read.visible[joint] == visible


def test_unusable_people_are_skipped_and_counted_by_reason(tmp_path):
    faults = [{"annopoints": EMPTY}, {"scale": 0}, {"scale": EMPTY}, {"objpos": EMPTY}, {"x2": 10}]
    entries = [[rectangle()], [rectangle()], [], [rectangle(**fault) for fault in faults]]
    read = read_mpii(write_release(tmp_path / "a.mat", entries, train=[0, 1, 1, 1]))
    assert read.skipped == {"test entry": 1, "no joints": 2, "no scale or box": 3, "head rectangle without area": 1}
    (person,) = read.people
    assert (person.head_size, person.box.tolist()) == (30, [14, 9, 74, 69])


def test_an_empty_category_is_unknown(tmp_path):
    acts = [{"cat_name": "", "act_name": "", "act_id": -1}, {"cat_name": "sports", "act_name": "golf", "act_id": 1}]
    people = read_mpii(write_release(tmp_path / "a.mat", [[rectangle()]] * 2, act=struct_array(acts))).people
    labels, names = group_activities(people)["category"]
    assert (labels.tolist(), names) == ([0, 1], ["unknown", "sports"])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda whole: whole[: len(whole) // 2], "truncated"),
        (lambda whole: b"", "truncated"),
        (lambda whole: b"\n<!DOCTYPE html><h1>403</h1>" * 20, "HTML page"),
        (lambda whole: b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(500), "v7.3"),
    ],
)
def test_a_bad_file_gives_one_line_with_its_name_and_the_cause(tmp_path, damage, cause):
    path = write_release(tmp_path / "a.mat", [[rectangle()]])
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=rf"^{path} .*{cause}.*$"):
        read_mpii(path)


def test_another_mat_file_is_refused(tmp_path):
    write_mat(tmp_path / "a.mat", {"preds": np.zeros(3)})
    with pytest.raises(UserError, match="no variable RELEASE"):
        read_mpii(tmp_path / "a.mat")


def test_limits_on_size_and_count(tmp_path, monkeypatch):
    with (tmp_path / "huge.mat").open("wb") as file:
        file.truncate(300_000_000)
    with pytest.raises(UserError, match="larger than 250 MB"):
        read_annotations([tmp_path / "huge.mat"])
    monkeypatch.setattr(limits, "MOST_PEOPLE", 2)
    with pytest.raises(UserError, match="more than 2 people"):
        read_mpii(write_release(tmp_path / "a.mat", [[rectangle()] * 3]))


def counts(annotations):
    people = annotations.people
    joint_count = sum(person.labelled.sum() for person in people)
    return annotations.entries, len({person.image for person in people}), len(people), joint_count


@pytest.fixture(scope="module")
def full():
    return read_mpii(SHARED / "mpii-annotations" / MAT)


@needs_mpii
def test_the_samples_counts():
    sample = read_mpii(SHARED / "mpii-sample" / MAT)
    assert counts(sample) == (1352, 1290, 2078, 32065)
    assert len({person.video for person in sample.people}) == 173
    assert len({person.activity for person in sample.people}) == 17
    assert counts(read_mpii(SHARED / "mpii-originals" / MAT))[1:3] == (80, 128)


@needs_mpii
def test_the_full_annotations_counts_and_split(full):
    assert counts(full) == (24987, 17408, 28883, 432695)
    (category, names), (video, _) = group_activities(full.people)["category"], group_videos(full.people, {})
    split = split_of(divide(full.people, {}, SETTINGS, {}, is_mpii=True).folds)
    assert np.abs(100 * np.bincount(split) / len(split) - [80, 10, 10]).max() < 1
    assert len(set(zip(video, split, strict=True))) == len(set(video))
    assert [len(set(category[split == part])) for part in range(3)] == [len(names)] * 3 == [21] * 3


@needs_mpii
def test_the_standard_validation_list_is_found_in_the_full_annotations(full):
    assert len(find_listed(full.people, read_annotations([SHARED / "pckh/valid.json"]).people)) == 2958


@needs_mpii
def test_structs_as_matlab_wrote_them():
    entries = structs(read_mat(SHARED / "real-structs/detections.mat")["annolist"])
    people = [parse_person(one, "") for entry in entries for one in structs(entry["annorect"])]
    listed = read_annotations([SHARED / "pckh/valid.json"]).people
    assert len(people) == 2958
    assert np.allclose([one.joints for one in people], [one.joints for one in listed], atol=0.01, equal_nan=True)
    assert np.allclose([one.head_size for one in people], [one.head_size for one in listed], atol=0.01)
