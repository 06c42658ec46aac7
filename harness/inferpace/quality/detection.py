"""COCO's mean average precision, as pycocotools computes it."""

import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from inferpace.drift.decoders import Decoder, decoder_of
from inferpace.errors import InputError, suggest
from inferpace.inputs.dataset import Dataset
from inferpace.models.functions import Script
from inferpace.quality.scores import Scorer, Scores
from inferpace.suite.checks import Task
from inferpace.tensors import Array, Tensors, unstacked

_GROUPS = 20
_OVERLAPS = 10
_MOST_DETECTIONS = 100
"""COCO counts the best so many of each class in an image."""
_LARGEST_RELATIVE = 2
"""Corners up to this size are shares of the input's width and height, not pixels."""


class MeanAveragePrecision(Scorer):
    """The average precision over classes and over overlaps from 0.5 to 0.95."""

    measure = "mAP"

    def __init__(
        self, dataset: Dataset, task: Task, script: Script | None, names: Mapping[int, str]
    ) -> None:
        listing, feeds = dataset.listing, dataset.given.images
        if not (listing.categories and feeds):
            raise InputError("The labels of a detection task are a COCO .json file, of images.")
        if task.decoder == "yolov2":
            raise InputError("mAP needs boxes after NMS, which yolov2 lacks. Write a decoder.")
        self._dataset, self._task, self._script = dataset, task, script
        self._preprocessing = feeds[0].preprocessing
        self._categories = _category_by_class(dataset, names)

    def score(self, stacks: Iterable[Tensors]) -> Scores:
        images = self._dataset.listing.labels
        with decoder_of(self._task, self._script) as decode:
            found = [
                self._in_coco_form(rows, number)
                for number, rows in zip(
                    range(len(images)), self._rows(stacks, decode), strict=False
                )
            ]
        with redirect_stdout(io.StringIO()):  # The library prints as it goes.
            evaluation = self._matched(np.concatenate(found))
            matches, groups = evaluation.evalImgs, min(_GROUPS, len(images))
            value = _mean_precision(evaluation, matches)
            left_out = [
                _mean_precision(evaluation, [_unless_in(group, groups, one) for one in matches])
                for group in range(groups)
            ]
        shares = self._matched_shares(matches)
        return Scores(value, shares.mean(axis=1), shares[:, 0], None, np.array(left_out))

    def _rows(self, stacks: Iterable[Tensors], decode: Decoder) -> Iterator[Array]:
        """The detections of each image."""
        for sample in unstacked(stacks):
            try:
                rows = decode(sample, self._task).rows.astype(np.float64)
            except (ValueError, LookupError) as error:
                raise InputError(f"The decoder does not suit the outputs: {error}.") from None
            rows = rows[np.isfinite(rows).all(axis=1)]
            yield from (rows[rows[:, 0] == slot] for slot in range(self._dataset.batch))

    def _in_coco_form(self, rows: Array, number: int) -> Array:
        """Rows of image, left, top, width, height, score and category, in the image's pixels."""
        categories = np.array([self._categories.get(int(label), -1) for label in rows[:, 1]])
        rows, categories = rows[categories >= 0], categories[categories >= 0]
        size = self._dataset.listing.labels[number]["size"]
        corners = rows[:, 3:].reshape(-1, 2, 2)
        if np.abs(corners).max(initial=0) <= _LARGEST_RELATIVE:
            corners = corners * (self._preprocessing.size or size)
        corners = np.sort(self._preprocessing.to_image(corners, size), axis=1)
        boxes = np.hstack([corners[:, 0], corners[:, 1] - corners[:, 0]])
        found = np.column_stack([np.full(len(rows), number), boxes, rows[:, 2], categories])
        found = found[np.argsort(-found[:, 5], kind="stable")]
        best = [found[found[:, 6] == one][:_MOST_DETECTIONS] for one in np.unique(categories)]
        return np.concatenate([found[:0], *best])

    def _matched(self, detections: Array) -> Any:
        """The library's evaluation, once it has matched the detections with the labelled boxes."""
        from pycocotools.cocoeval import COCOeval

        images = self._dataset.listing.labels
        truth = [
            box | {"image_id": number}
            for number, image in enumerate(images)
            for box in image["annotations"]
        ]
        found = [
            {"image_id": int(row[0]), "bbox": row[1:5], "score": row[5], "category_id": int(row[6])}
            for row in detections.tolist()
        ]
        evaluation = COCOeval(self._coco(truth), self._coco(found), "bbox")
        params = evaluation.params
        params.areaRng, params.areaRngLbl = params.areaRng[:1], params.areaRngLbl[:1]
        params.maxDets = [_MOST_DETECTIONS]
        evaluation.evaluate()
        return evaluation

    def _coco(self, boxes: list[dict[str, Any]]) -> Any:
        from pycocotools.coco import COCO

        coco, listing = COCO(), self._dataset.listing
        coco.dataset = {
            "images": [{"id": number} for number in range(len(listing.labels))],
            "categories": [{"id": number} for number in listing.categories],
            # From 1, since the library takes a match with the box 0 for no match.
            "annotations": [
                box | {"id": number, "area": box["bbox"][2] * box["bbox"][3]}
                for number, box in enumerate(boxes, 1)
            ],
        }
        coco.createIndex()
        return coco

    def _matched_shares(self, matches: list[Any]) -> Array:
        """For each image and overlap, the share of its boxes and sure detections that match."""
        right, every = np.zeros((2, len(self._dataset.listing.labels), _OVERLAPS))
        for match in filter(None, matches):
            counted = (np.array(match["dtScores"]) >= self._task.threshold) & ~match["dtIgnore"]
            hits = (counted & (match["dtMatches"] > 0)).sum(axis=1)
            right[match["image_id"]] += hits
            every[match["image_id"]] += np.sum(match["gtIgnore"] == 0) + counted.sum(axis=1) - hits
        return np.where(every, right / np.maximum(every, 1), 1)


def _category_by_class(dataset: Dataset, names: Mapping[int, str]) -> dict[int, int]:
    """The COCO category of each class that is scored: by name or, without names, by number."""
    listing = dataset.listing
    if not names:
        return {number: number for number in listing.categories}
    known = {name.casefold() for name in names.values()}
    for number, image in enumerate(listing.labels):
        for name in (listing.categories[box["category_id"]] for box in image["annotations"]):
            if name.casefold() not in known:
                fix = suggest(name, names.values())
                raise InputError(f"{listing.place(number)}: the model has no class '{name}'. {fix}")
    by_name = {name.casefold(): number for number, name in listing.categories.items()}
    return {n: by_name[name.casefold()] for n, name in names.items() if name.casefold() in by_name}


def _unless_in(group: int, groups: int, match: Any) -> Any:
    return None if match and match["image_id"] % groups == group else match


def _mean_precision(evaluation: Any, matches: list[Any]) -> float:
    evaluation.evalImgs = matches
    evaluation.accumulate()
    precision = evaluation.eval["precision"]
    return float(precision[precision > -1].mean()) if (precision > -1).any() else 0.0
