# make cache           Bring the stores in cache/ up to date. Fails on a missed gate or a bad image.
# make cache VERIFY=0  The same, without decoding every image.
# make cache CHECK=1   Write nothing, and fail if a store is stale.
# make diff BASE=DIR   Print what differs from the stores of the checkout in DIR, as Markdown.

# A format and its sources, such as `voc data/VOC2007 --split train` or `yolo data.yaml --split val`.
TRAIN := coco data/train.json
VAL := coco data/val.json
ENCODING := --size 640 --resize letterbox
GATES := --strict --max-dropped 1
BASE := base
VERIFY := 1

CHECKING := $(if $(filter-out 0,$(CHECK)),--check)

# The commands always run: yolo-encode decides by content whether there is work.
.PHONY: cache diff

cache:
	yolo-encode $(TRAIN) -o cache/train.zarr $(ENCODING) $(GATES) $(CHECKING)
	yolo-encode $(VAL) -o cache/val.zarr --like cache/train.zarr $(GATES) $(CHECKING)
ifneq ($(VERIFY),0)
	yolo-encode verify cache/train.zarr
	yolo-encode verify cache/val.zarr
endif

diff:
	@yolo-encode diff "$(BASE)/cache/train.zarr" cache/train.zarr --markdown -o changes/train.png
	@yolo-encode diff "$(BASE)/cache/val.zarr" cache/val.zarr --markdown -o changes/val.png
