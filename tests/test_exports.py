"""Annotations as labelling tools export them: read if they can be read one way, and otherwise refused."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from helpers import SETTINGS, coco_of, write_params
from PIL import Image

from posefuse.data.skeleton import MPII
from posefuse.data.store import Store
from posefuse.data.summary import summarise
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json, write_json
from posefuse.sources.convert import convert
from posefuse.sources.locate import locate
from posefuse.sources.readers import read_annotations
from posefuse.study.launch import run_stage

ROWS = range(40)


@pytest.fixture
def coco(store):
    return coco_of(store, ROWS)


@pytest.fixture
def converted(store, photos):
    """Writes files into `in`, with the photos under `folder`, and converts that."""

    def run(files, folder="images", given="in"):
        for name, content in files.items():
            write_json(Path("in", name), content)
        for name in set(store.image[ROWS]) if folder is not None else ():
            Path("in", folder).mkdir(parents=True, exist_ok=True)
            if not Path("in", folder, name).exists():
                shutil.copyfile(photos / name, Path("in", folder, name))
        source = locate(Path(given), Path("unpacked"))
        convert(read_annotations(source.annotations), source.photos, Path("s.zarr"), SETTINGS, workers=1)
        return Store("s.zarr")

    return run


def has_the_same_people(found, store):
    return np.allclose(found.joints, store.joints[ROWS]) and np.array_equal(found.labelled, store.labelled[ROWS])


def test_cvats_coco_archive(converted, store):
    content = coco_of(store, ROWS, {name.title().replace("_", " "): name for name in sorted(MPII.joints)})
    files = {"annotations/person_keypoints_default.json": content}
    assert has_the_same_people(converted(files, "images/default"), store)
    assert has_the_same_people(converted({}, None, shutil.make_archive("job 7", "zip", "in")), store)


def test_cvats_xml(converted, store):
    def point(name, xy, is_labelled):
        return f'<points label="{name}" outside="{int(not is_labelled)}" occluded="0" points="{xy[0]},{xy[1]}"/>'

    people = ("".join(map(point, MPII.joints, store.joints[row], store.labelled[row])) for row in ROWS)
    images = (
        f'<image name="{name}"><skeleton label="body">{one}</skeleton></image>'
        for name, one in zip(store.image, people, strict=False)
    )
    Path("in").mkdir()
    Path("in/annotations.xml").write_text(f"<annotations>{''.join(images)}</annotations>")
    assert has_the_same_people(converted({}), store)


def test_label_studios_coco_and_its_own_json(converted, store):
    content = coco_of(store, ROWS, prefix="../../label-studio/media/upload/3/")
    content["categories"] = [{"id": 0, "name": "Person"}, {**content["categories"][0], "id": 9, "name": "default"}]
    assert has_the_same_people(converted({"result.json": content}), store)

    def results(row):
        for name, (x, y), is_labelled in zip(MPII.joints, store.joints[row], store.labelled[row], strict=True):
            value = {"x": x / 2.24, "y": y / 1.6, "keypointlabels": [name]}
            if is_labelled:
                yield {"type": "keypointlabels", "value": value, "original_width": 224, "original_height": 160}

    tasks = [
        {"data": {"img": f"/data/upload/3/{store.image[row]}"}, "annotations": [{"result": list(results(row))}]}
        for row in ROWS
    ]
    assert has_the_same_people(converted({"result.json": tasks}), store)


def test_coco_annotators_empty_boxes_and_other_things(converted, coco, store):
    for record in coco["annotations"]:
        record["bbox"] = [0, 0, 0, 0]
    first = coco["annotations"][0]
    coco["categories"].append({"id": 2, "name": "racket", "keypoints": ["grip", "tip"]})
    coco["annotations"] += [
        {**first, "category_id": 2, "keypoints": [5, 5, 2, 9, 9, 2]},
        {**first, "keypoints": []},
        {**first, "iscrowd": 1},
        first,
    ]
    found = converted({"people-1.json": coco})
    assert has_the_same_people(found, store)
    reasons = ["another skeleton (racket)", "crowd region", "no joints", "repeated person"]
    assert found.attributes["skipped"] == dict.fromkeys(reasons, 1)


def test_each_category_has_its_own_order(converted, coco, store):
    mirror = coco_of(store, ROWS, {name: name for name in MPII.joints[::-1]})
    coco["categories"].append({**mirror["categories"][0], "id": 2, "name": "child"})
    coco["annotations"][5].update(category_id=2, keypoints=mirror["annotations"][5]["keypoints"])
    assert has_the_same_people(converted({"annotations.json": coco}), store)


@pytest.mark.parametrize("point", [[0, 0, 2], [-1, -1, 2], [-999, -999, 1], [9999, 9999, 2]])
def test_a_placeholder_is_no_joint(converted, coco, point):
    coco["annotations"][0]["keypoints"][21:24] = point
    assert not converted({"annotations.json": coco}).labelled[0, 7]


def scaled(record, factor):
    record["keypoints"] = (np.reshape(record["keypoints"], (-1, 3)) * [factor, factor, 1]).ravel().tolist()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda coco: coco["images"][3].update(id=1), "image id 1 is repeated"),
        (lambda coco: coco["images"][0].update(width=448, height=320), "annotation 1: .* stated to be 448 x 320"),
        (lambda coco: scaled(coco["annotations"][2], 4), "annotation 3: most joints lie outside"),
        (lambda coco: scaled(coco["annotations"][2], 1 / 224), "annotation 3: .* fractions"),
        (lambda coco: coco["annotations"][2]["keypoints"].extend([1, 2, 2]), "annotation 3 .* 17 keypoints, but"),
        (lambda coco: coco["annotations"][2].update(bbox=[0.1, 0.1, 0.5, 0.5]), "annotation 3: the box"),
        (lambda coco: [coco.pop("categories"), coco["annotations"][0]["keypoints"].extend([1, 2, 2])], "names none"),
    ],
)
def test_what_cannot_be_right_is_refused_with_its_entry(converted, coco, spoil, cause):
    spoil(coco)
    with pytest.raises(UserError, match=cause):
        converted({"annotations.json": coco})
    assert not Path("s.zarr").exists()


def test_a_tool_that_ignored_the_orientation_is_named(converted, coco, photos):
    exif = Image.Exif()
    exif[0x0112] = 6
    Path("in/images").mkdir(parents=True)
    Image.open(photos / "000000000.jpg").save("in/images/000000000.jpg", exif=exif)
    with pytest.raises(UserError, match="EXIF orientation"):
        converted({"annotations.json": coco})


def test_one_clip_under_many_spellings_is_one_video(converted, coco):
    spellings = ["clip {}", "Clip  {}", "CLIP_0{}.mp4", "videos/clip-{}"]
    for record in coco["annotations"]:
        record["video"] = spellings[record["image_id"] % 4].format(record["image_id"] // 4)
    found = converted({"annotations.json": coco})
    assert len(found.names["video"]) == len(coco["images"]) // 4 + 1


def with_copies(coco, photos, folder, names, ids):
    """The photos with these ids, each under several names and with other pixels, and no videos."""
    images, records = [], []
    Path("in", folder).mkdir(parents=True, exist_ok=True)
    for photo in (photo for photo in coco["images"] if photo["id"] in ids):
        for index, pattern in enumerate(names):
            name = pattern.format(photo["file_name"][:-4])
            Image.open(photos / photo["file_name"]).save(Path("in", folder, name), quality=50 + index + 9 * len(folder))
            images.append({"id": name, "file_name": name})
            mine = (record for record in coco["annotations"] if record["image_id"] == photo["id"])
            records += [{**record, "image_id": name, "video": None} for record in mine]
    return {**coco, "images": images, "annotations": records}


@pytest.mark.parametrize(
    "names", [["{}_jpg.rf.0a.jpg", "{}_jpg.rf.1b.jpg"], ["{}.jpg", "{}_aug1.jpg", "{}-flipped.jpg"]]
)
def test_augmented_copies_stay_together_and_videos_are_unknown(converted, coco, photos, names):
    found = converted({"_annotations.coco.json": with_copies(coco, photos, "", names, range(30))}, None)
    assert len({(name[:9], fold) for name, fold in zip(found.image, found.fold, strict=True)}) == len(
        set(found.image)
    ) / len(names)
    assert summarise(found)["videos_shared_between_splits"] == summarise(found)["test"]["videos"] == "unknown"


def test_the_same_file_under_two_names_stays_together(converted, coco, photos):
    content = with_copies(coco, photos, "", ["a{}.jpg", "b{}.jpg"], range(30))
    for path in Path("in").glob("a*.jpg"):
        shutil.copyfile(path, path.with_name("b" + path.name[1:]))
    assert summarise(converted({"annotations.json": content}, None))["photos_shared_between_splits"] == 0


def test_roboflows_three_folders_keep_their_division_without_its_leak(converted, coco, photos):
    parts = {"train": range(1, 22), "valid": range(22, 25), "test": [21, 25, 26]}
    files = {
        f"{part}/_annotations.coco.json": with_copies(coco, photos, part, [f"{{}}_jpg.rf.{len(ids)}.jpg"], ids)
        for part, ids in parts.items()
    }
    found = converted(files, None)
    assert [{name.split("/")[0] for name in found.image[found.split == split]} for split in range(3)] == [
        {part} for part in parts
    ]
    assert len(set(found.image[found.split == 0])) == 20


def hrnet_set_up(store, photos):
    """train.json repeats the people of valid.json, and only those have head rectangles."""
    records = [
        {
            "image": store.image[row],
            "joints": (store.joints[row] + 1).tolist(),
            "joints_vis": store.labelled[row].astype(int).tolist(),
            "center": [-1, -1] if row == 60 else [99, 80],
            "scale": 0.6,
        }
        for row in range(len(store))
    ]
    write_json(Path("mine/annot/train.json"), records)
    write_json(Path("mine/annot/valid.json"), records[:20])
    write_json(Path("mine/annot/test.json"), [{"image": "x.jpg", "center": [9, 9], "scale": 1}])
    Path("mine/images").symlink_to(photos)
    heads = np.ones((2, 2, 20)) * [[[0]], [[30]]]
    truth = {"pos_gt_src": store.joints[:20].transpose(1, 2, 0) + 1, "jnt_missing": 1 - store.labelled[:20].T}
    scipy.io.savemat("mine/annot/gt_valid.mat", {**truth, "headboxes_src": heads})


def own_study(changes):
    small = {"small.hourglass.stacks": 1, "small.hourglass.width": 8, "small.data.framing.resolution": 32}
    chosen = {"profile": "small", "mpii_dir": "mine", "fusion": "baseline", "small.hourglass.train.steps": 2}
    write_params(Path(), {**small, **chosen, **changes})
    run_stage("convert")


@pytest.mark.parametrize("listed", [None, "mine/annot/valid.json"])
def test_the_standard_hrnet_set_up_runs_through(store, photos, listed):
    hrnet_set_up(store, photos)
    own_study({"validation_list": listed})
    found = Store("data/small.zarr")
    assert found.image[found.rows("test")].tolist() == store.image[:20].tolist()
    assert (found.attributes["skipped"]["repeated person"], found.attributes["skipped"]["no scale or box"]) == (20, 1)
    run_stage("train", "baseline", "0")
    run_stage("evaluate", "baseline")
    result = read_json(Path("results/small/baseline.json"))
    assert result["pckh"]["official"] >= 0 <= result["pckh"]["box_pck"]["validation"]
    assert result["pckh"]["validation"] is result["details"]["visible"] is result["details"]["occluded"] is None


def only_trunk(record):
    record["keypoints"] = [0] * 18 + record["keypoints"][18:24] + [0] * 24


@pytest.mark.parametrize(
    ("spoil", "changes", "cause"),
    [
        (lambda record: record["id"] and record.pop("head_size"), {}, "nobody in the test split does"),
        (only_trunk, {}, "no joint can be scored"),
        (only_trunk, {"evaluate.normaliser": "neck-to-head"}, "upper neck"),
        (lambda record: record.pop("category"), {"fusion": "all"}, "single activity label"),
        (lambda record: record.update(video=record["image_id"] % 4), {"extra_folds": [5]}, "too few videos"),
    ],
)
def test_what_would_fail_after_training_fails_before_it(store, photos, capsys, spoil, changes, cause):
    content = coco_of(store)
    for record in content["annotations"]:
        spoil(record)
    write_json(Path("mine/annotations.json"), content)
    Path("mine/images").symlink_to(photos)
    own_study(changes)
    with pytest.raises(UserError, match=cause):
        run_stage("train", "baseline", "0")
    assert "Training" not in capsys.readouterr().out
