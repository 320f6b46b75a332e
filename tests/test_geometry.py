import numpy as np
import pytest
import torch
from helpers import SETTINGS, store_of_one_photo
from hypothesis import given
from hypothesis import strategies as st

from posefuse.data.crops import Framing, cut_crop
from posefuse.data.geometry import about_centre, compose, grid_to_box, invert, overlap, transform
from posefuse.data.skeleton import MPII
from posefuse.data.views import input_to_photo, resample
from posefuse.models.codecs import Coordinates, Heatmaps
from posefuse.plumbing.errors import UserError
from posefuse.training.distortion import AugmentSettings, Distortion
from posefuse.training.feed import Feed, Request

JOINTS, MIRRORED = MPII.joints, MPII.mirrored
CPU = torch.device("cpu")


def distorted_batch(store, size, degrees=0.0, scale=1.0, mirrored=False):
    warp = about_centre(size, np.array([degrees]), np.array([scale]), np.array([mirrored]), np.zeros((1, 2)))
    request = Request(np.array([0]), np.zeros(1), Distortion(warp, np.array([mirrored]), np.ones((1, 3))))
    (batch,) = Feed(store, store.labelled, size, True, CPU, 1).batches([request])
    return batch


@pytest.mark.parametrize("side", [40, 70, 131, 260])
@pytest.mark.parametrize("size", [64, 32])
def test_a_label_stays_on_its_marker_through_crop_rotation_and_flip(tmp_path, side, size):
    y, x = np.mgrid[:200, :300]
    blob = 255 * np.exp(-((x - 100) ** 2 + (y - 50) ** 2) / (2 * (side / 22) ** 2))
    joints = np.full((16, 2), np.nan)
    joints[7] = 100, 50
    box = [103.3 - side / 2, 56.7 - side / 2, 103.3 + side / 2, 56.7 + side / 2]
    store = store_of_one_photo(tmp_path, np.repeat(blob.round().astype(np.uint8)[..., None], 3, 2), joints, box)
    for degrees, scale, mirrored in [(0, 1, False), (30, 1.25, False), (-17, 0.75, True), (0, 1, True)]:
        batch = distorted_batch(store, size, degrees, scale, mirrored)
        image = resample(batch.pixels, batch.affines, size)[0, 0].numpy()
        centre = (np.mgrid[:size, :size][::-1] * image).sum(axis=(1, 2)) / image.sum()
        assert np.abs(centre - batch.joints[0, 7].numpy()).max() < 0.1


def test_flipping_moves_the_label_to_the_other_side_and_makes_no_other_target(tmp_path):
    joints = np.full((16, 2), np.nan)
    joints[10] = 30, 30
    store = store_of_one_photo(tmp_path, np.zeros((80, 80, 3), np.uint8), joints, [0, 0, 79, 79])
    batch = distorted_batch(store, 64, mirrored=True)
    target, weights = Heatmaps(64, 16, 1).encode(batch.joints, batch.wanted)
    assert batch.wanted[0].nonzero().flatten().tolist() == [15]
    x, y = distorted_batch(store, 64).joints[0, 10].tolist()
    assert batch.joints[0, 15].tolist() == pytest.approx([63 - x, y])
    assert target[0].sum((1, 2)).nonzero().flatten().tolist() == weights.flatten().nonzero().flatten().tolist() == [15]


def test_mirrored_joints_swap_left_and_right():
    swapped = [name.replace("left", "L").replace("right", "left").replace("L", "right") for name in JOINTS]
    assert [JOINTS[joint] for joint in MIRRORED] == swapped


@pytest.mark.parametrize("codec", [Heatmaps(256, 64, 1), Heatmaps(256, 64, 2), Coordinates(256)])
@pytest.mark.parametrize("flip_test", [False, True])
def test_decoding_is_unbiased(codec, flip_test):
    joints = torch.rand(625, 16, 2, generator=torch.Generator().manual_seed(0)) * 256 - 0.5
    wanted = torch.ones(625, 16, dtype=torch.bool)
    output = codec.encode(joints, wanted)[0]
    if flip_test:
        in_mirror = torch.stack([255 - joints[..., 0], joints[..., 1]], -1)[:, MIRRORED]
        output = (output + codec.mirror(codec.encode(in_mirror, wanted)[0])) / 2
    error = codec.decode(output)[..., :2] - joints
    assert error.mean((0, 1)).abs().max() < 0.005
    assert error.abs().max() < 0.05


def test_a_joint_outside_the_crop_leaves_no_peak_on_the_border():
    joints = torch.tensor([[[-3.0, 30], [30, 66], [63.4, 0]]])
    target, weights = Heatmaps(64, 16, 1).encode(joints, torch.ones(1, 3, dtype=torch.bool))
    assert target[0, :2].abs().sum() == 0
    assert weights.flatten().tolist() == [0, 0, 1]


def test_blank_heatmaps_decode_to_finite_points_with_no_score():
    decoded = Heatmaps(64, 16, 1).decode(torch.full((1, 16, 16, 16), -0.1))
    assert decoded.isfinite().all()
    assert (decoded[..., 2] == 0).all()


@pytest.mark.parametrize("shrink", [1.9, 3, 4.7, 9])
def test_a_large_shrink_does_not_alias(shrink):
    stripes = np.zeros((700, 700, 3), np.uint8)
    stripes[:, ::2] = 255
    crop = cut_crop(stripes, grid_to_box(np.array([50, 50, 50 + 64 * shrink, 50 + 64 * shrink]), 64), 64)
    assert crop.std() < 5


def test_resampling_ignores_autocast():
    crops = torch.randint(255, (1, 438, 438, 3), dtype=torch.uint8)
    affines = torch.tensor([[[0.004, 0.001, -0.6], [-0.001, 0.004, -0.4]]])
    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = resample(crops, affines, 256)
    assert torch.equal(under_autocast, resample(crops, affines, 256))


def test_the_stored_context_covers_the_papers_augmentation_and_no_more():
    framing = Framing(resolution=256, margin=1, centre_shift=0, context=1.71)
    paper = AugmentSettings(rotation=30, min_scale=0.75, max_scale=1.25, shift=0, flip=True, colour=0)
    paper.require_context(framing)
    corners = np.array([[-0.5, -0.5], [255.5, -0.5], [-0.5, 255.5], [255.5, 255.5]])
    reached = transform(paper.draw(np.random.default_rng(0), 5000, 256).warp, corners)
    assert np.abs(reached - 127.5).max() <= framing.crop_size / 2 == 219
    with pytest.raises(UserError, match="context"):
        paper.model_copy(update={"rotation": 40}).require_context(framing)


def test_an_unpadded_view_stops_at_the_photos_edge():
    to_photo = input_to_photo(np.array([[-20.0, 10, 60, 90]]), np.array([[200, 95]]), SETTINGS.framing, 64, False)
    assert np.allclose(transform(to_photo, np.array([[-0.5, -0.5], [63.5, 63.5]])), [[[-0.5, 0], [70, 94.5]]])


coordinate, side = st.floats(-2000, 2000), st.floats(1, 3000)


@given(coordinate, coordinate, side, side, st.floats(-180, 180), st.floats(0.2, 5), st.booleans())
def test_a_warped_view_inverts_and_keeps_the_boxs_centre(x, y, width, height, degrees, scale, mirror):
    warp = about_centre(64, np.array(degrees), np.array(scale), np.array(mirror), np.zeros(2))
    to_photo = compose(grid_to_box(np.array([x, y, x + width, y + height]), 64), warp)
    points = np.array([[31.5, 31.5], [0, 63]])
    assert np.allclose(transform(invert(to_photo), transform(to_photo, points)), points, atol=1e-5)
    assert np.allclose(transform(to_photo, points)[0], [x + width / 2, y + height / 2])
    assert (np.linalg.det(to_photo[:, :2]) < 0) == mirror


@given(coordinate, coordinate, side)
def test_any_box_gives_a_crop_that_is_black_only_off_the_photo(x, y, size):
    to_photo = grid_to_box(np.array([x, y, x + size, y + size]), 32)
    crop = cut_crop(np.full((600, 800, 3), 200, np.uint8), to_photo, 32)
    at = transform(to_photo, np.mgrid[:32, :32][::-1].reshape(2, -1).T)
    reach = 2 * max(size / 32, 1)
    assert (crop.reshape(-1, 3)[((at > reach) & (at < [799 - reach, 599 - reach])).all(1)] == 200).all()
    assert (crop.reshape(-1, 3)[((at < -reach) | (at > [799 + reach, 599 + reach])).any(1)] == 0).all()


def test_distortions_fill_their_stated_ranges_and_a_shift_needs_context_too():
    settings = AugmentSettings(rotation=30, min_scale=0.75, max_scale=1.25, shift=0.1, flip=False, colour=0.2)
    drawn = settings.draw(np.random.default_rng(0), 5000, 65)
    cosines, sines = drawn.warp[:, 0, 0], drawn.warp[:, 1, 0]
    shifts = (transform(drawn.warp, np.array([[32.0, 32.0]])) - 32) / 65
    measured = np.degrees(np.arctan2(sines, cosines)), np.hypot(cosines, sines), shifts, drawn.gains
    for values, ends in zip(measured, [(-30, 30), (0.75, 1.25), (-0.1, 0.1), (0.8, 1.2)], strict=True):
        assert (values.min(), values.max()) == pytest.approx(ends, rel=0.01)
    with pytest.raises(UserError, match="the augmentation reaches"):
        settings.require_context(SETTINGS.framing)


def test_a_pattern_finer_than_the_networks_input_becomes_grey(tmp_path):
    stripes = np.zeros((400, 400, 3), np.uint8)
    stripes[:, ::3] = 255
    store = store_of_one_photo(tmp_path, stripes, np.full((16, 2), 200.0), [174, 174, 225, 225])
    batch = distorted_batch(store, 16)
    assert resample(batch.pixels, batch.affines, 16).std() < 0.1


def test_overlap_is_the_shared_area_over_the_joint_area():
    assert overlap(np.array([0, 0, 4, 2]), np.array([[2, 0, 8, 2], [5, 5, 6, 6]])).tolist() == [0.25, 0]
