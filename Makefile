# `make cache` builds training and validation stores with both encoders.
# For your own data set VOC, YOLO, or COCO_TRAIN and COCO_VAL: see docs/ci.md.

# $(call given,NAMES): those of the variables that the user set, even to nothing.
given = $(foreach name,$(1),$(if $(filter-out undefined file,$(origin $(name))),$(name)))
empty = $(foreach name,$(call given,$(1)),$(if $(strip $($(name))),,$(name)))

ifeq ($(strip $(call given,VOC COCO_TRAIN COCO_VAL YOLO)),)
VOC := sample_data/voc
COCO_TRAIN := sample_data/coco/train.json
COCO_VAL := sample_data/coco/val.json
YOLO := sample_data/yolo/data.yaml
endif
VOC_TRAIN ?= train
VOC_VAL ?= val
YOLO_TRAIN ?= train
YOLO_VAL ?= val
ENCODERS ?= anchor v1
CACHE_DIR ?= cache
PYTHON ?= python3

BIN := .venv/bin
# torchvision does not load beside the CPU build of torch, so ultralytics has its own environment.
ULTRALYTICS := .venv/ultralytics
ULTRALYTICS_PINS := torch==2.14.1 torchvision==0.29.1 ultralytics==8.4.190
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
ENCODE = $(BIN)/yolo-encode
CHECKING = $(if $(filter-out 0 false no,$(CHECK)),--check)
VOC_JOBS := $(ENCODERS:%=voc-%)
COCO_JOBS := $(ENCODERS:%=coco-%)
YOLO_JOBS := $(ENCODERS:%=yolo-%)

# A CI variable that is not set arrives empty. That must not pass for a choice to do less.
ifneq ($(filter-out test test-ultralytics lint bench,$(or $(MAKECMDGOALS),cache)),)
$(foreach name,$(call empty,VOC COCO_TRAIN YOLO ENCODERS CACHE_DIR PYTHON),\
  $(error $(name) is empty. Give it a value, or leave it out))
$(foreach name,$(call empty,VOC_TRAIN VOC_VAL COCO_VAL YOLO_TRAIN YOLO_VAL),\
  $(if $(filter environment,$(origin $(name))),\
    $(error $(name) is empty. If you mean that, write `make cache $(name)=`)))
needs = $(foreach name,$(call given,$(2)),$(if $($(1)),,$(error $(name) needs $(1))))
$(call needs,VOC,VOC_TRAIN VOC_VAL)
$(call needs,COCO_TRAIN,COCO_VAL)
$(call needs,YOLO,YOLO_TRAIN YOLO_VAL)
$(if $(filter-out anchor v1,$(ENCODERS)),$(error ENCODERS takes anchor and v1, not $(ENCODERS)))
endif

# Every job always runs: yolo-encode decides by content whether there is work.
.PHONY: cache test test-ultralytics lint bench $(VOC_JOBS) $(COCO_JOBS) $(YOLO_JOBS)

cache: $(if $(VOC),$(VOC_JOBS)) $(if $(COCO_TRAIN),$(COCO_JOBS)) $(if $(YOLO),$(YOLO_JOBS))

# $(call store,format,split,arguments)
store = $(ENCODE) $(1) -o "$(CACHE_DIR)/$@-$(2).zarr" $(3) $(OPTIONS) $(CHECKING)
train = $(call store,$(1),train,$(2) --encoder $* $(TRAIN_OPTIONS) $(if $(filter v1,$*),$(V1_OPTIONS),$(ANCHOR_OPTIONS)))
val = $(call store,$(1),val,$(2) --like "$(CACHE_DIR)/$@-train.zarr" $(VAL_OPTIONS))
no_val = $(if $(wildcard $(CACHE_DIR)/$@-val.zarr),\
  $(error $(CACHE_DIR)/$@-val.zarr would go stale unnoticed. Set $(1), or delete that store))

$(VOC_JOBS): voc-%: .venv/installed
	$(call train,voc,$(VOC) $(VOC_TRAIN:%=--split %))
	$(if $(VOC_VAL),$(call val,voc,$(VOC) $(VOC_VAL:%=--split %)),$(call no_val,VOC_VAL))

$(COCO_JOBS): coco-%: .venv/installed
	$(call train,coco,$(COCO_TRAIN))
	$(if $(COCO_VAL),$(call val,coco,$(COCO_VAL)),$(call no_val,COCO_VAL))

$(YOLO_JOBS): yolo-%: .venv/installed
	$(call train,yolo,$(YOLO) $(YOLO_TRAIN:%=--split %))
	$(if $(YOLO_VAL),$(call val,yolo,$(YOLO) $(YOLO_VAL:%=--split %)),$(call no_val,YOLO_VAL))

test: .venv/installed-dev
	$(BIN)/python -m compileall -q yolo_encode
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal

test-ultralytics: $(ULTRALYTICS)/installed-test-ultralytics
	$(ULTRALYTICS)/bin/python -m pytest -n auto --maxprocesses 4 --dist worksteal tests/ultralytics

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

bench: $(ULTRALYTICS)/installed-bench
	$(ULTRALYTICS)/bin/python -m benchmarks $(BENCH)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@ .venv/installed

$(ULTRALYTICS)/installed-%: pyproject.toml constraints.txt Makefile | $(BIN)/python
	$(PYTHON) -m venv $(ULTRALYTICS)
	grep -v '^torch==' constraints.txt > $(ULTRALYTICS)/constraints.txt
	$(ULTRALYTICS)/bin/python -m pip install --quiet --constraint $(ULTRALYTICS)/constraints.txt \
		$(ULTRALYTICS_PINS) --editable ".[$*]"
	touch $@
