"""ultralytics' data arguments: those that become an `Augment`, and those that are refused."""

from dataclasses import replace
from typing import Any

from yolo_encode.support.errors import UsageError
from yolo_encode.training.augmentation.params import Augment

# ultralytics' names for the fields of Augment.
AUGMENT_FIELDS = {
    "hsv_h": "hue",
    "hsv_s": "saturation",
    "hsv_v": "value",
    "degrees": "rotate",
    "translate": "shift",
    "scale": "scale",
    "shear": "shear",
    "fliplr": "flip",
    "flipud": "vflip",
    "mosaic": "mosaic",
    "mixup": "mixup",
}
# All are off by default, and older versions lack some.
UNSUPPORTED = ("rect", "perspective", "bgr", "cutmix", "copy_paste", "augmentations")


def refusal(what: str, remedy: str = "Leave that out") -> UsageError:
    return UsageError(
        f"yolo-encode's Trainer does not support {what}. {remedy}, or train without this trainer."
    )


def check_arguments(args: Any) -> None:
    """Refuse by name whatever would have to be ignored."""
    if args.task != "detect":
        raise refusal(f"task={args.task}", "Use a detection model")
    if given := [name for name in UNSUPPORTED if getattr(args, name, None)]:
        raise refusal(", ".join(f"{name}={getattr(args, name)}" for name in given))
    cache_mode(args)
    augment_from(args)


def cache_mode(args: Any) -> str:
    """Reduce the spellings of `cache` to "ram", "disk" or "files"."""
    mode = "ram" if args.cache is True else str(args.cache or "files").lower()
    if args.cache and mode not in ("ram", "disk"):
        raise refusal(f"cache={args.cache}", 'Use False, "ram" or "disk"')
    return mode


def augment_from(args: Any) -> Augment:
    augment = Augment()
    for name, field in AUGMENT_FIELDS.items():
        try:
            augment = replace(augment, **{field: getattr(args, name)})
        except UsageError as error:
            remedy = str(error).replace(field, name).rstrip(".")
            raise refusal(f"{name}={getattr(args, name)}", f"Here {remedy}. Change it") from None
    return augment
