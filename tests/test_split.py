import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from posefuse.data.splits import UNPLACED, assign_folds
from posefuse.data.store import split_of
from posefuse.plumbing.errors import UserError

videos = st.lists(st.tuples(st.integers(1, 30), st.integers(0, 20)), min_size=10, max_size=300)


@given(videos, st.integers(0, 99))
def test_videos_stay_whole_and_no_fold_is_empty(videos, seed):
    sizes, kinds = np.array(videos).T
    video, category = np.repeat(np.arange(len(sizes)), sizes), np.repeat(kinds, sizes)
    folds = assign_folds(video, category, category, seed, "video")
    assert len(set(zip(video, folds, strict=True))) == len(sizes)
    assert set(folds) == set(range(10))
    assert np.ptp(np.bincount(folds)) <= 3 * sizes.max()
    assert np.array_equal(folds, assign_folds(video, category, category, seed, "video"))


def test_hundreds_of_tiny_categories_still_split_80_10_10():
    photos = np.arange(1200)
    split = split_of(assign_folds(photos, photos // 3, photos // 3, 0, "image"))
    assert np.abs(100 * np.bincount(split) / 1200 - [80, 10, 10]).max() <= 1


@given(st.lists(st.integers(1, 50), min_size=3, max_size=9))
def test_a_handful_of_videos_fills_all_three_splits_and_trains_on_the_largest(sizes):
    video = np.repeat(np.arange(len(sizes)), sizes)
    split = split_of(assign_folds(video, 0 * video, 0 * video, 0, "video"))
    assert [len(set(video[split == part])) for part in range(3)] == [len(sizes) - 2, 1, 1]
    assert (split[video == np.argmax(sizes)] == 0).all()


def test_two_videos_name_the_setting_to_change():
    with pytest.raises(UserError, match=r"2 videos.*split_by: image"):
        assign_folds(np.arange(2), np.zeros(2, int), np.zeros(2, int), 0, "video")


def test_ten_rotations_test_each_person_once(store):
    assert sorted(np.concatenate([store.rows("test", rotation) for rotation in range(10)])) == list(range(len(store)))
    for rotation in range(10):
        videos = [set(store.video[store.rows(split, rotation)]) for split in ("train", "validation", "test")]
        assert sum(map(len, videos)) == len(set(store.video))


def test_a_category_of_three_videos_reaches_every_split():
    video = np.repeat(np.arange(400), 4)
    category = np.where(video < 30, video // 3, 10)
    split = split_of(assign_folds(video, category, category, 0, "video"))
    assert [len(set(category[split == part])) for part in range(3)] == [11] * 3


def test_the_folds_are_balanced_by_activity_too():
    photos = np.arange(200)
    folds = assign_folds(photos, 0 * photos, photos % 4, 0, "image")
    assert np.ptp(np.bincount(4 * folds + photos % 4)) <= 2


def test_new_clips_even_out_the_folds_that_are_already_placed():
    groups, labels = np.arange(40), np.zeros(40, int)
    placed = np.full(40, UNPLACED)
    placed[:12] = np.repeat([0, 1, 2], 4)
    assert np.bincount(assign_folds(groups, labels, labels, 0, "video", placed)).tolist() == [4] * 10
