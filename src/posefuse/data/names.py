"""When two spellings are one name."""

import re
import unicodedata

UNKNOWN = "unknown"
FILM_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".mod", ".tod", ".vob", ".dv", ".mxf"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".ivf", ".y4m"),
)


def label_name(name: str) -> str:
    """An activity's name, whatever its case and spacing."""
    return " ".join(unicodedata.normalize("NFC", name).split()).lower() or UNKNOWN


def loose_name(name: str) -> str:
    """The same for file names that differ only as they do between Linux, macOS and Windows."""
    return re.sub(r"[\\/]+(\.[\\/]+)*", "/", unicodedata.normalize("NFC", name).casefold()).removeprefix("./")


def snake_name(name: str) -> str:
    """A joint's or column's name: `Left Wrist`, `left-wrist` and `leftWrist` are `left_wrist`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", unicodedata.normalize("NFC", name))
    return re.sub(r"[\s_.-]+", "_", words.casefold()).strip("_")


def coco_id(name: object) -> str:
    """The same for an image's id and its file's stem: COCO's image 42 is the file 000000000042.jpg."""
    text = loose_name(str(name))
    return text.lstrip("0") if text.isdigit() else text
