"""The arguments of the `posefuse` command. Each command imports what it needs, so that `--help` is instant."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from posefuse.plumbing.errors import exit_on_expected_failure

app = typer.Typer(
    help="Train and compare pose estimators on MPII. The study itself runs with `dvc repro`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _path(text: str) -> Path:
    return Path(text).expanduser()


Model = Annotated[
    str, Argument(metavar="MODEL", help="A folder such as models/mpii/C/seed0, a DVC experiment or a git revision.")
]
MpiiDir = Annotated[
    Path,
    Argument(parser=_path, metavar="MPII_DIR", help="Photos and annotations: a folder, archive or annotation file."),
]
StorePath = Annotated[Path, Argument(parser=_path, metavar="STORE")]
OutputFile = Annotated[Path, Argument(parser=_path, metavar="FILE")]
# Choices are repeated in this file, so that `--help` imports no NumPy.
Normaliser = Literal["head-box", "neck-to-head", "box"]
TRUTH_HELP = "gt_valid.mat, an annotation file or a store."
OptionalTruth = Annotated[
    Path | None, Option(parser=_path, metavar="FILE", help=f"For other people's predictions: {TRUTH_HELP}")
]


@app.command()
def init(
    directory: Annotated[Path, Argument(parser=_path, metavar="DIR")],
    update: Annotated[bool, Option("--update", help="Bring an existing study up to this release.")] = False,
) -> None:
    """Make a new study, ready for `dvc repro`."""
    from posefuse.commands.study import init_study

    init_study(directory, update)


@app.command()
def convert(
    mpii_dir: MpiiDir,
    store: StorePath,
    partial_photos: Annotated[bool, Option("--partial-photos", help="Go on with the photos that are there.")] = False,
    split_by: Annotated[
        Literal["video", "image", "anew"],
        Option(help="What must stay within one split. anew is video, without regard to stated splits."),
    ] = "video",
) -> None:
    """Write a store of cropped people, with the mpii profile's default settings."""
    from posefuse.commands.data import convert_to_store

    convert_to_store(mpii_dir, store, partial_photos, split_by)


@app.command()
def score(
    predictions: Annotated[
        Path,
        Argument(parser=_path, metavar="PREDICTIONS", help=".mat with `preds`, .npy, .json or posefuse's .npz."),
    ],
    truth: Annotated[Path, Option(parser=_path, metavar="FILE", help=TRUTH_HELP)],
    as_json: Annotated[bool, Option("--json", help="Print the keys of metrics/pckh.json.")] = False,
    threshold: Annotated[float | None, Option(min=0, help="Default: 0.5 head sizes, or 0.1 box sides.")] = None,
    normaliser: Normaliser = "head-box",
    base: Annotated[
        int | None,
        Option(min=0, max=1, help="The first pixel's coordinate. Default: .mat 1, .json 0, .npy as the truth."),
    ] = None,
) -> None:
    """Score anyone's predictions with PCKh."""
    from posefuse.commands.scores import print_score

    print_score(predictions, truth, as_json, threshold, normaliser, base)


@app.command()
def compare(
    first: Annotated[str, Argument(metavar="A", help="A predictions file, a DVC experiment or a git revision.")],
    second: Annotated[str, Argument(metavar="B", help="The same. NAME:VARIANT takes one of a whole study's seven.")],
    as_json: Annotated[bool, Option("--json", help="Print delta, low and high, and the same by joint.")] = False,
    truth: OptionalTruth = None,
    normaliser: Annotated[Normaliser | None, Option(help="Default: A's.")] = None,
) -> None:
    """B minus A on the same test people, with the paired 95% interval."""
    from posefuse.commands.scores import print_comparison

    print_comparison(first, second, as_json, truth, normaliser)


@app.command()
def table(
    sources: Annotated[list[str], Argument(metavar="[NAME=]SOURCE...", help="Anything that `compare` takes.")],
    truth: OptionalTruth = None,
    form: Annotated[Literal["md", "tex", "csv", "json"], Option("--format")] = "md",
    normaliser: Annotated[Normaliser | None, Option(help="Default: the first row's.")] = None,
) -> None:
    """Table I for these models, with paired 95% intervals against the first."""
    from posefuse.commands.scores import print_table

    print_table(sources, truth, form, normaliser)


@app.command()
def predict(
    model: Model,
    inputs: Annotated[list[Path], Argument(parser=_path, metavar="INPUT...", help="Photos, folders and videos.")],
    out: Annotated[Path, Option(parser=_path, metavar="DIR", help="For overlays and predictions.json and .csv.")],
    box: Annotated[
        list[str] | None, Option(metavar="X0,Y0,X1,Y1", help="Pixels around a person. Repeat it for several.")
    ] = None,
    detections: Annotated[Path | None, Option(parser=_path, metavar="FILE", help="COCO boxes of people.")] = None,
    detector: Annotated[str | None, Option(metavar="NAME", help="A DETR on huggingface.co, or its folder.")] = None,
    detected_class: Annotated[
        str | None, Option("--class", metavar="NAME", help="For animals: the class to take, by name or number.")
    ] = None,
    min_score: Annotated[
        float | None, Option(help="Boxes below this are left out. Default: 0.3 from a file, 0.7 from the detector.")
    ] = None,
    people: Annotated[int | None, Option(min=1, metavar="N", help="Keep only the N main people.")] = None,
    activity: Annotated[
        str | None, Option(metavar="NAME", help="What the people are doing, or the folder of a classifier to tell.")
    ] = None,
    flip_test: Annotated[
        bool | None, Option(help="Average with the mirror image, at twice the cost. Default: except in quick video.")
    ] = None,
    exact: Annotated[bool, Option("--exact", help="Predict a video's frames as photos are, which is slower.")] = False,
    smooth: Annotated[bool, Option("--smooth", help="Steady the joints from frame to frame.")] = False,
) -> None:
    """Find poses in photos and videos. With no boxes, it detects the people."""
    from posefuse.commands.models import PredictOptions, predict_files

    options = PredictOptions(
        box=box,
        detections=detections,
        detector=detector,
        detected_class=detected_class,
        min_score=min_score,
        people=people,
        activity=activity,
        flip_test=flip_test,
        exact=exact,
        smooth=smooth,
    )
    predict_files(model, inputs, out, options)


@app.command()
def export(model: Model, file: OutputFile) -> None:
    """Write a model as ONNX, and check it with onnxruntime."""
    from posefuse.commands.models import export_model

    export_model(model, file)


@app.command()
def source(model: Model, directory: Annotated[Path, Argument(parser=_path, metavar="DIR")]) -> None:
    """Write the files of your own that a model was trained with. Nothing is run."""
    from posefuse.commands.models import write_own_source

    write_own_source(model, directory)


@app.command()
def submit(model: Model, mpii_dir: MpiiDir, file: OutputFile) -> None:
    """Predict MPII's official test people into a .mat file for its toolkit. Nothing is sent anywhere."""
    from posefuse.commands.models import submit_test_people

    submit_test_people(model, mpii_dir, file)


@app.command()
def labels(
    source: Annotated[Path, Argument(parser=_path, metavar="SOURCE", help="A store, or a `predict` run's folder.")],
    file: OutputFile,
    doubtful: Annotated[
        int | None, Option(min=1, metavar="N", help="Of a run, only the N frames most worth correcting.")
    ] = None,
    category: Annotated[str, Option(metavar="NAME", help="The skeleton's name in your labelling tool.")] = "person",
) -> None:
    """Write labels as COCO keypoints JSON. A run's frames are written beside it as photos."""
    from posefuse.commands.data import export_labels

    export_labels(source, file, doubtful, category)


@app.command()
def discard(path: Annotated[Path, Argument(parser=_path, metavar="MODEL_OR_STORE")]) -> None:
    """Delete a model or a store, and any damaged copy in DVC's cache, so that the next run makes it again."""
    from posefuse.commands.study import discard_path

    discard_path(path)


@app.command()
def prune(
    checkpoints: Annotated[bool, Option("--checkpoints", help="Also those of interrupted trainings.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Delete this study's shelved models, apart from the one that each folder under models/ last held."""
    from posefuse.commands.study import prune_study

    prune_study(checkpoints, yes)


def main() -> None:
    with exit_on_expected_failure():
        app()
