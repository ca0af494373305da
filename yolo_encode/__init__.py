"""YOLO training targets from Pascal VOC and COCO annotations, cached in Zarr."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from yolo_encode.annotations import Annotations as Annotations
    from yolo_encode.cache import Cache as Cache
    from yolo_encode.cache import open as open
    from yolo_encode.encoders.encoder import Encoder as Encoder
    from yolo_encode.encoders.rows import Rows as Rows
    from yolo_encode.errors import DeviceError as DeviceError
    from yolo_encode.errors import Error as Error
    from yolo_encode.errors import InputError as InputError
    from yolo_encode.errors import StoreError as StoreError
    from yolo_encode.errors import UsageError as UsageError
    from yolo_encode.pipeline import BuildResult as BuildResult
    from yolo_encode.pipeline import build as build
    from yolo_encode.readers import read_coco as read_coco
    from yolo_encode.readers import read_voc as read_voc
    from yolo_encode.training.dataset import Batch as Batch
    from yolo_encode.training.dataset import Dataset as Dataset
    from yolo_encode.training.dataset import collate as collate
    from yolo_encode.training.detections import Detections as Detections
    from yolo_encode.training.detections import decode_predictions as decode_predictions
    from yolo_encode.training.detections import decode_targets as decode_targets
    from yolo_encode.training.losses import Loss as Loss
    from yolo_encode.training.losses import anchor_loss as anchor_loss
    from yolo_encode.training.losses import objectness_loss as objectness_loss
    from yolo_encode.training.losses import v1_loss as v1_loss
    from yolo_encode.training.sampler import BatchSampler as BatchSampler
    from yolo_encode.training.scoring import evaluate as evaluate

# Names load on first use, so that a run pays only for the imports that it needs.
_MODULES = {
    "annotations": ["Annotations"],
    "cache": ["Cache", "open"],
    "encoders.encoder": ["Encoder"],
    "encoders.rows": ["Rows"],
    "errors": ["DeviceError", "Error", "InputError", "StoreError", "UsageError"],
    "pipeline": ["BuildResult", "build"],
    "readers": ["read_coco", "read_voc"],
    "training.dataset": ["Batch", "Dataset", "collate"],
    "training.detections": ["Detections", "decode_predictions", "decode_targets"],
    "training.losses": ["Loss", "anchor_loss", "objectness_loss", "v1_loss"],
    "training.sampler": ["BatchSampler"],
    "training.scoring": ["evaluate"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES.keys() - {"open"})  # `import *` must not hide the built-in

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
