# `make cache` builds training and validation stores with both encoders.
# For your own data set VOC, or COCO_TRAIN and COCO_VAL: see docs/ci.md.

ifeq ($(origin VOC)$(origin COCO_TRAIN),undefinedundefined)
VOC := sample_data/voc
COCO_TRAIN := sample_data/coco/train.json
COCO_VAL ?= sample_data/coco/val.json
endif
VOC_TRAIN ?= train
VOC_VAL ?= val
ENCODERS ?= anchor v1
CACHE_DIR ?= cache
PYTHON ?= python3

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
ENCODE = $(BIN)/yolo-encode
CHECKING = $(if $(CHECK),--check)
VOC_JOBS := $(ENCODERS:%=voc-%)
COCO_JOBS := $(ENCODERS:%=coco-%)

# Every job always runs: yolo-encode decides by content whether there is work.
.PHONY: cache test lint bench $(VOC_JOBS) $(COCO_JOBS)

cache: $(if $(VOC),$(VOC_JOBS)) $(if $(COCO_TRAIN),$(COCO_JOBS))

# $(call store,format,split,arguments)
store = $(ENCODE) $(1) -o "$(CACHE_DIR)/$@-$(2).zarr" $(3) $(OPTIONS) $(CHECKING)
train = $(call store,$(1),train,$(2) --encoder $* $(TRAIN_OPTIONS) $(if $(filter v1,$*),$(V1_OPTIONS),$(ANCHOR_OPTIONS)))
val = $(call store,$(1),val,$(2) --like "$(CACHE_DIR)/$@-train.zarr" $(VAL_OPTIONS))

$(VOC_JOBS): voc-%: .venv/installed
	$(call train,voc,$(VOC) $(VOC_TRAIN:%=--split %))
	$(if $(VOC_VAL),$(call val,voc,$(VOC) $(VOC_VAL:%=--split %)))

$(COCO_JOBS): coco-%: .venv/installed
	$(call train,coco,$(COCO_TRAIN))
	$(if $(COCO_VAL),$(call val,coco,$(COCO_VAL)))

test: .venv/installed-dev
	$(BIN)/python -m compileall -q yolo_encode
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(BENCH)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@ .venv/installed
