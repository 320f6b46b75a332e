"""A decoded frame as a player shows it: in ordinary colours, with square pixels, turned and mirrored as stated."""

from fractions import Fraction
from typing import Any

import av
import cv2
import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.pictures import Depth

HDR_TRANSFERS = (16, 18)  # PQ and HLG, by their numbers in ITU-T H.273
WIDE_PRIMARIES = (9, 11, 12)  # BT.2020 and the two P3
CAMERA_FORMATS = ("gray16", "rgb48", "bgr48", "gbrp16")  # they may hold fewer bits than they state
# HDR's reference white becomes white (ITU-R BT.2408), so people are as bright as in ordinary video. Highlights clip.
TO_ORDINARY_COLOURS = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"


def _display_matrix(frame: Any) -> Array:
    """(2, 2): from stored x and y to displayed ones, without any scaling."""
    stated = frame.side_data.get("DISPLAYMATRIX")
    if stated is None:
        return np.eye(2)
    matrix = np.frombuffer(bytes(stated), np.int32).reshape(3, 3)[:2, :2].T.astype(float)
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    return matrix / lengths if lengths.all() else np.eye(2)


def _oriented(pixels: Array, matrix: Array) -> Array:
    if np.allclose(matrix, matrix.round(), atol=0.005):  # quarter turns and mirrors
        if abs(matrix[0, 1]) > 0.5:
            pixels = cv2.transpose(pixels)
        across, down = matrix.sum(axis=1)
        pixels = cv2.flip(pixels, 1) if across < 0 else pixels
        return cv2.flip(pixels, 0) if down < 0 else pixels
    # Any other angle turns the picture about its centre, within the same frame, as FFmpeg does.
    size = pixels.shape[1::-1]
    centre = (np.array(size) - 1) / 2
    return cv2.warpAffine(pixels, np.column_stack([matrix, centre - matrix @ centre]), size)


def fitted(pixels: Array, size: tuple[int, int]) -> Array:
    """As a player's window of this width and height shows it: whole, in its own shape, between black bars."""
    own = pixels.shape[1::-1]
    if own == size:
        return pixels
    scale = min(size[0] / own[0], size[1] / own[1])
    width, height = (max(round(side * scale), 1) for side in own)
    resized = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    return cv2.copyMakeBorder(resized, top, size[1] - height - top, left, size[0] - width - left, cv2.BORDER_CONSTANT)


class Display:
    """For one stream, whose size, colours and matrix may change on the way."""

    def __init__(self) -> None:
        # Setting one up takes seconds, so each is kept.
        self._colour_filters: dict[tuple[object, ...], Any] = {}
        self._matrix = np.eye(2)
        self._depth = Depth()

    def _in_ordinary_colours(self, frame: Any) -> Any:
        if frame.color_trc not in HDR_TRANSFERS and frame.color_primaries not in WIDE_PRIMARIES:
            return frame
        kind = frame.width, frame.height, frame.format.name, frame.color_trc, frame.color_primaries
        if kind not in self._colour_filters:
            graph = self._colour_filters[kind] = av.filter.Graph()
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
            )
            steps = graph.add("scale", TO_ORDINARY_COLOURS), graph.add("format", "rgb24"), graph.add("buffersink")
            graph.link_nodes(source, *steps).configure()
        graph = self._colour_filters[kind]
        graph.vpush(frame)
        return graph.vpull()

    def show(self, frame: Any, pixel_aspect: Fraction) -> Array:
        if frame.side_data.get("DISPLAYMATRIX") is not None:  # a raw stream states it only now and then
            self._matrix = _display_matrix(frame)
        width = round(frame.width * pixel_aspect)
        if frame.format.name.startswith(CAMERA_FORMATS):
            pixels = self._depth.to_8_bits(frame.to_ndarray(width=width, height=frame.height, format="rgb48le"))
        else:
            pixels = self._in_ordinary_colours(frame).to_ndarray(width=width, height=frame.height, format="rgb24")
        return np.ascontiguousarray(_oriented(pixels, self._matrix))
