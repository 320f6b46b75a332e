"""`posefuse predict`, `export`, `source` and `submit`, and finding the model that a command names."""

from dataclasses import dataclass
from pathlib import Path

from posefuse.commands.console import finish, tell
from posefuse.inference.detections import LEAST_BOX_SCORE
from posefuse.inference.detector import DEFAULT_DETECTOR, SURE
from posefuse.inference.predict_files import FilePrediction
from posefuse.inference.predictor import Predictor
from posefuse.models.provenance import write_source
from posefuse.models.saved import read_card
from posefuse.plumbing.errors import UserError


def model_folder(name: str) -> Path:
    """`name` is a folder, a DVC experiment or a git revision."""
    path = Path(name).expanduser()
    if path.exists():
        return path
    from posefuse.study.revisions import model_of_revision  # which a folder does without

    return model_of_revision(name)


def _parse_box(text: str) -> list[float]:
    try:
        x0, y0, x1, y1 = map(float, text.split(","))
    except ValueError as error:
        raise UserError(f"--box takes four numbers, X0,Y0,X1,Y1, not {text!r}") from error
    return [x0, y0, x1, y1]


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """As they were typed. `cli.py` explains each."""

    box: list[str] | None
    detections: Path | None
    detector: str | None
    detected_class: str | None
    min_score: float | None
    people: int | None
    activity: str | None
    flip_test: bool | None
    exact: bool
    smooth: bool


def _given_activity(predictor: Predictor, typed: str | None) -> str | None:
    """The activity's name. If what was typed is a classifier, the predictor takes that up instead."""
    if typed and not predictor.activities:
        tell(["This model has no fusion, so --activity changes no joint."])
    if typed and predictor.names_a_folder(typed):
        predictor.poser.use_classifier(Path(typed).expanduser())
        return None
    return typed


def predict_files(model: str, inputs: list[Path], out: Path, options: PredictOptions) -> None:
    if sum(map(bool, (options.box, options.detections, options.detector))) > 1:
        raise UserError("give only one of --box, --detections and --detector")
    boxes = [_parse_box(text) for text in options.box or ()]
    predictor = Predictor(
        model_folder(model),
        flip_test=options.flip_test is not False,
        detector=options.detector or DEFAULT_DETECTOR,
        detected_class=options.detected_class,
    )
    min_score = options.min_score
    if min_score is None:
        min_score = LEAST_BOX_SCORE if options.detections else SURE
    work = FilePrediction(
        predictor,
        boxes=boxes,
        activity=_given_activity(predictor, options.activity),
        detections=predictor.read_detections(options.detections, min_score) if options.detections else None,
        people=options.people,
        min_score=min_score,
        smooth=options.smooth,
        exact=options.exact or options.flip_test is True,  # the quick way has no flip test
    )
    work.run(inputs, out)
    tell(work.notes)
    done = len(work.files) - len(work.failures)
    finish(f"{done} of {len(work.files)} files done; see {out}", list(work.failures.values()))


def export_model(model: str, file: Path) -> None:
    from posefuse.inference.export import export_onnx  # it needs the `onnx` extra

    difference = export_onnx(model_folder(model), file)
    print(f"Wrote {file}. onnxruntime and PyTorch differ by at most {difference:.1e}.")


def write_own_source(model: str, directory: Path) -> None:
    card = read_card(model_folder(model))
    for path in write_source(card.source, directory):
        print(f"Wrote {path}.")


def submit_test_people(model: str, mpii_dir: Path, file: Path) -> None:
    from posefuse.commands.data import located  # predicting has no need of the readers
    from posefuse.inference.submission import write_submission

    with located(mpii_dir, file) as source:
        people, failures = write_submission(Predictor(model_folder(model)), source, file)
    finish(f"Wrote {people:,} people to {file}.", failures)
