"""Training with ultralytics: `YOLO("yolo11n.pt").train(data="data.yaml", trainer=Trainer)`."""

from yolo_encode import __version__

try:
    from yolo_encode.ultralytics.trainer import Trainer
except ImportError as error:
    raise ImportError(
        f"The trainer of yolo-encode {__version__} needs its extra `ultralytics`, with a version "
        f"of ultralytics from 8.3.200 to 8.4.190: {error}"
    ) from error

__all__ = ["Trainer"]
