PINNED_PYTHON := python$(shell cat .python-version)
# What a study needs; and with that, the linters, the test tools, the benchmark's peer and the SLEAP reader.
FOR_STUDIES := .venv/.for-studies
READY := .venv/.installed
INSTALL := .venv/bin/python -m pip install --constraint constraints.txt --editable
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: repro install setup test slow slurm mutants lowest bench gpu

repro: $(FOR_STUDIES)
	.venv/bin/dvc repro

install: $(FOR_STUDIES)

setup: $(READY)

.venv/bin/pip:
	$(or $(PYTHON),$(PINNED_PYTHON)) -m venv .venv

$(FOR_STUDIES): pyproject.toml constraints.txt | .venv/bin/pip
	$(INSTALL) '.[pretrained,slurm]'
	touch $@

$(READY): pyproject.toml constraints.txt | .venv/bin/pip
	$(INSTALL) '.[dev]'
	touch $(FOR_STUDIES) $@

test: $(READY)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/lint-imports --no-cache --no-logo
	.venv/bin/mypy --num-workers 2
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --dist loadgroup

slow: $(READY)
	OMP_NUM_THREADS=1 .venv/bin/pytest -m slow --numprocesses 2 --dist loadgroup

mutants: $(READY)
	.venv/bin/python benchmarks/mutants.py

# These start a one-node cluster of their own. They need root, and Debian's slurmctld, slurmd, slurm-client and munge.
slurm: $(READY)
	.venv/bin/pytest -m slurm

# The tests again, with the oldest Python and the oldest version of each dependency that pyproject.toml allows.
lowest: $(READY)
	.venv/bin/pytest -m lowest -rP

# Some need photos, and one also a model and a photo of one person: make bench MPII_DIR=… MODEL=… PHOTO=…
bench: $(READY)
	.venv/bin/python benchmarks/train.py --tuned --expert --fusion
	.venv/bin/python benchmarks/predict.py
	.venv/bin/python benchmarks/codegen.py
	.venv/bin/python benchmarks/validation.py
	$(if $(MPII_DIR),.venv/bin/python benchmarks/data.py "$(MPII_DIR)",@echo "benchmarks/data.py needs MPII_DIR")
	$(if $(MPII_DIR),.venv/bin/python benchmarks/slips.py "$(MPII_DIR)",@echo "benchmarks/slips.py needs MPII_DIR")
	$(if $(MODEL),.venv/bin/python benchmarks/videos.py "$(MODEL)" "$(PHOTO)",@echo "benchmarks/videos.py needs MODEL and PHOTO")
	.venv/bin/python benchmarks/occlusion.py
	.venv/bin/python benchmarks/commands.py
	.venv/bin/python benchmarks/study.py
	.venv/bin/python benchmarks/learning.py
	.venv/bin/python benchmarks/intervals.py
	.venv/bin/python benchmarks/labels.py
	.venv/bin/python benchmarks/kills.py

# For a GPU machine: it takes the Python that is there, installs nothing and needs no DVC.
gpu:
	$(or $(PYTHON),python3) benchmarks/gpu.py $(if $(MINUTES),--minutes $(MINUTES))
