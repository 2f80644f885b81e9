# Each target sets up what it needs, in .venv or build/tools. STRICT=1 turns compiler warnings into errors.

PYTHON ?= python3
BIN := .venv/bin
WARNINGS := -Wall -Wextra $(if $(STRICT),-Werror)

CORE := $(wildcard csrc/kernels/*.c csrc/core/*.c csrc/io/*.c)
BINDING := $(wildcard csrc/python/*.c csrc/python/*/*.c)
C_TESTS := $(wildcard tests/c/*.c)
FUZZERS := $(wildcard tests/fuzz/*.c)
C_FILES := $(CORE) $(BINDING) $(C_TESTS) $(FUZZERS) tests/cross/write_file.c
HEADERS := $(wildcard csrc/*/*.h csrc/*/*/*.h tests/c/*.h)
C_FLAGS := -std=c11 -D_GNU_SOURCE -Icsrc
INCLUDES_OF = $(shell $(1)/python -c "import numpy, sysconfig; \
	print('-isystem', sysconfig.get_path('include'), '-isystem', numpy.get_include())")
PYTHON_INCLUDES = $(call INCLUDES_OF,$(BIN))
C_LINT := build/tools/c-lint
FREE_PYTHON ?= build/tools/free-python/bin/python
FREE := build/free-venv
JOBS := $(shell getconf _NPROCESSORS_ONLN)
PYTEST := $(BIN)/pytest -q --numprocesses=auto --maxprocesses=4

# The tests start hundreds of interpreters, which would each compile the package again.
unexport PYTHONDONTWRITEBYTECODE
COMPILE := -m compileall -q tensorlib tests

.PHONY: demo test test-all test-arm test-installs test-s3 lint format sanitize fuzz clean
.PHONY: bench bench-docs sweep stress stress-asan stress-tsan stress-plain package-asan package-tsan
.PHONY: test-musl check-macos lint-python lint-c lint-workflows c-programs
.PHONY: test-free-threaded stress-free-threaded package-free-asan package-free-tsan docs
.DELETE_ON_ERROR:
.PRECIOUS: build/fuzz/%.o build/fuzz/csrc/kernels/fold_%.o

demo: .venv/built
	$(BIN)/python examples/tour.py

# It builds on all cores, also without -j.
test:
	@$(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS)) .venv/built build/plain/core-tests
	build/plain/core-tests
	$(BIN)/python $(COMPILE)
	$(PYTEST)

test-all: test .venv/has-peers
	$(PYTEST) --peers tests/peers

# Needs GCC for aarch64 and qemu-user.
test-arm: .venv/built build/arm/core-tests build/arm/write-file build/plain/write-file
	qemu-aarch64 build/arm/core-tests
	qemu-aarch64 build/arm/write-file > build/arm/sample.tl
	build/plain/write-file > build/plain/sample.tl
	cmp build/arm/sample.tl build/plain/sample.tl
	$(BIN)/tensorlib verify build/arm/sample.tl

# Needs musl-gcc. The second program takes the branches for systems other than Linux.
test-musl: build/musl/core-tests build/musl/portable-tests
	build/musl/core-tests
	build/musl/portable-tests

# Compiles and links for macOS on Arm, and runs nothing. Needs micromamba.
check-macos: build/macos/core-tests build/macos/_core.so

# NEWEST_PYTHON names a second interpreter to install on.
test-installs: .venv/built .venv/has-packaging
	$(BIN)/pytest -q tests/installs

# Needs SeaweedFS's weed, which it runs on the loopback interface.
test-s3: .venv/built .venv/has-peers
	$(BIN)/pytest -q tests/object_store

# ROWS picks some of the work. Both record their results, which bench-docs writes into docs/.
BENCH := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python
bench: .venv/built .venv/has-bench $(if $(filter threads,$(or $(ROWS),threads)),$(FREE)/built)
	FREE_VENV_PYTHON=$(FREE)/bin/python $(BENCH) benchmarks/run.py $(ROWS)

sweep: .venv/built .venv/has-peers
	$(BENCH) benchmarks/sweep.py $(ROWS)

bench-docs: .venv/has-peers
	$(BIN)/python benchmarks/publish.py

lint: lint-python lint-c

lint-python: .venv/built .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/stubtest tensorlib --allowlist tests/stubtest-allowlist.txt --ignore-unused-allowlist \
		--mypy-config-file pyproject.toml

lint-c: $(C_LINT)/ready
	@$(C_LINT)/bin/clang-format --dry-run --Werror $(C_FILES) $(HEADERS)
	@echo $(C_FILES) | xargs -n 1 -P $(JOBS) sh -c \
		'$(C_LINT)/bin/clang-tidy --quiet "$$0" -- $(C_FLAGS) $(call INCLUDES_OF,$(C_LINT)/bin)'

# Needs actionlint.
lint-workflows:
	actionlint .github/workflows/*.yml

format: .venv/has-lint $(C_LINT)/ready
	$(BIN)/ruff format .
	@$(C_LINT)/bin/clang-format -i $(C_FILES) $(HEADERS)

# The manual as a site, in build/site.
docs: build/tools/docs/ready
	build/tools/docs/bin/mkdocs build --strict

# The interpreter is not built with a sanitizer, so the runtime is preloaded. CPython frees little at
# exit, so leaks are left to the C tests and to tests/test_leaks.py.
ASAN := ASAN_OPTIONS=allocator_may_return_null=1
TSAN := TSAN_OPTIONS="halt_on_error=1 die_after_fork=0 \
	suppressions=$(CURDIR)/tests/stress/tsan-suppressions.txt"
PRELOAD = LD_PRELOAD="$$($(CC) -print-file-name=lib$(1).so) \
	$$($(CC) -print-file-name=libstdc++.so.6)" PYTHONMALLOC=malloc PYTHONPATH=$(CURDIR)/build/$(1)/site
UNDER_ASAN = $(call PRELOAD,asan) $(ASAN):detect_leaks=0
UNDER_TSAN = $(call PRELOAD,tsan) $(TSAN)

sanitize: .venv/built build/asan/core-tests build/tsan/core-tests package-asan package-tsan
	$(ASAN) build/asan/core-tests
	$(TSAN) build/tsan/core-tests
	$(UNDER_ASAN) $(PYTEST) --capture=sys --sanitized
	$(UNDER_ASAN) $(STRESS) --seed=1 --steps=250 --racing-writes
	$(UNDER_TSAN) $(STRESS) --seed=1 --steps=250
	$(STRESS) --seed=1 --steps=250 --racing-writes

# Only the plain build can tell that a forked child hangs. STRESS_OPTIONS may be --seed=N.
STRESS = OPENBLAS_NUM_THREADS=1 $(BIN)/python tests/stress/run.py
STRESS_SECONDS ?= 600
stress: stress-asan stress-tsan stress-plain

stress-asan: .venv/built package-asan
	$(UNDER_ASAN) $(STRESS) --seconds=$(STRESS_SECONDS) --racing-writes $(STRESS_OPTIONS)

stress-tsan: .venv/built package-tsan
	$(UNDER_TSAN) $(STRESS) --seconds=$(STRESS_SECONDS) $(STRESS_OPTIONS)

stress-plain: .venv/built
	$(STRESS) --seconds=$(STRESS_SECONDS) --racing-writes $(STRESS_OPTIONS)

# FREE_PYTHON names a free-threaded interpreter; without it, these need micromamba. TSan cannot see
# how Python hands objects from thread to thread, so it runs only the races in which none is.
FREE_STRESS = OPENBLAS_NUM_THREADS=1 $(FREE)/bin/python tests/stress/run.py --racing-writes
FREE_PRELOAD = $(call PRELOAD,$(1)) PYTHONMALLOC=default PYTHONPATH=$(CURDIR)/build/free-$(1)/site

test-free-threaded: $(FREE)/built package-free-tsan
	$(FREE)/bin/python -c "import sys, tensorlib; assert not sys._is_gil_enabled()"
	$(FREE)/bin/python $(COMPILE)
	$(FREE)/bin/pytest -q --numprocesses=auto --maxprocesses=4
	$(FREE_STRESS) --seed=1 --steps=250
	$(call FREE_PRELOAD,tsan) TSAN_OPTIONS="halt_on_error=1 ignore_interceptors_accesses=1 \
		suppressions=$(CURDIR)/tests/tensors/tsan-suppressions.txt" \
		$(FREE)/bin/pytest -q --capture=sys tests/tensors/test_races.py -k "resized or grows"

stress-free-threaded: $(FREE)/built package-free-asan
	$(FREE_STRESS) --seconds=$(STRESS_SECONDS) $(STRESS_OPTIONS)
	$(call FREE_PRELOAD,asan) $(ASAN):detect_leaks=0 \
		$(FREE_STRESS) --seconds=$(STRESS_SECONDS) $(STRESS_OPTIONS)

build/tools/free-python/bin/python:
	micromamba create -q -y -p $(CURDIR)/build/tools/free-python -c conda-forge python-freethreading=3.14

$(FREE)/has-test: requirements/test.txt | $(filter build/%,$(FREE_PYTHON))
	$(FREE_PYTHON) -m venv $(FREE)
	$(FREE)/bin/pip install --quiet -r $<
	touch $@

# After .venv/built, since two builds cannot share the checkout at once.
$(FREE)/built: $(FREE)/has-test setup.py pyproject.toml $(CORE) $(BINDING) \
		$(filter csrc/%,$(HEADERS)) | .venv/built
	CFLAGS="$(WARNINGS) -g1 $(CFLAGS)" $(FREE)/bin/pip install --quiet --no-build-isolation --editable .
	touch $@

# Needs clang with libFuzzer. Each parser also has a target of its own, such as fuzz-csv.
FUZZ_OPTIONS ?= -max_total_time=600
PYTHON_FUZZ_OPTIONS ?= $(FUZZ_OPTIONS)
FUZZ_FLAGS := -artifact_prefix=build/fuzz/ -timeout=10 -verbosity=0 -print_final_stats=1
fuzz: $(addprefix fuzz-,table tl objects csv sniffer npy zip safetensors shards pickle plain torchscript t7 dcp)

fuzz-table: build/fuzz/fuzz_table
	@mkdir -p build/fuzz/table
	build/fuzz/fuzz_table $(FUZZ_FLAGS) -max_len=256 $(FUZZ_OPTIONS) build/fuzz/table

fuzz-tl: .venv/built build/fuzz/fuzz_tl
	$(BIN)/python tests/fuzz/write_seeds.py build/fuzz/tl
	build/fuzz/fuzz_tl $(FUZZ_FLAGS) -max_len=4096 $(FUZZ_OPTIONS) build/fuzz/tl

fuzz-csv: .venv/built build/fuzz/fuzz_csv
	$(BIN)/python tests/fuzz/write_csv_seeds.py build/fuzz/csv
	build/fuzz/fuzz_csv $(FUZZ_FLAGS) -max_len=1024 $(FUZZ_OPTIONS) build/fuzz/csv

fuzz-sniffer: .venv/built .venv/has-fuzz
	$(BIN)/python tests/fuzz/write_csv_seeds.py build/fuzz/sniffer
	$(BIN)/python tests/fuzz/fuzz_csv_sniffer.py $(FUZZ_FLAGS) -max_len=1024 \
		$(PYTHON_FUZZ_OPTIONS) build/fuzz/sniffer

fuzz-dcp: .venv/built .venv/has-fuzz
	$(BIN)/python tests/fuzz/fuzz_folders.py build/fuzz/dcp $(FUZZ_FLAGS) -max_len=8192 \
		$(PYTHON_FUZZ_OPTIONS)

fuzz-%: .venv/built .venv/has-fuzz
	$(BIN)/python tests/fuzz/fuzz_formats.py $* build/fuzz/$* $(FUZZ_FLAGS) -max_len=4096 \
		$(PYTHON_FUZZ_OPTIONS)

clean:
	rm -rf .venv build tensorlib/*.so *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: requirements/%.txt | $(BIN)/python
	$(BIN)/pip install --quiet -r $<
	touch $@

# These tools have environments of their own, so they can run while pip changes .venv.
build/tools/%/ready: requirements/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile -r $<
	touch $@

.venv/built: .venv/has-test setup.py pyproject.toml $(CORE) $(BINDING) $(filter csrc/%,$(HEADERS))
	CFLAGS="$(WARNINGS) -g1 $(CFLAGS)" $(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

# The C core and its tests, built several ways, each in a folder of its own.
FLAGS_plain := -O3 -g1
FLAGS_asan := -O1 -g1 -fPIC -fsanitize=address,undefined -fno-sanitize-recover=all
FLAGS_tsan := -O1 -g1 -fPIC -fsanitize=thread
FLAGS_arm := -O3 -static -DEMULATED
FLAGS_musl := -O1 -static
FLAGS_macos := -O0 -g0 -fno-sanitize=undefined -Werror
build/arm/%: CC := aarch64-linux-gnu-gcc
build/musl/%: CC := musl-gcc
build/macos/%: CC := build/tools/zig/bin/python-zig cc -target aarch64-macos.11.0

define VARIANT
build/$(1)/%.o: %.c $$(HEADERS)
	@mkdir -p $$(@D)
	@$$(CC) $$(C_FLAGS) $$(WARNINGS) $$(FLAGS_$(1)) $$(INCLUDES) -c $$< -o $$@

build/$(1)/core-tests: $$(patsubst %.c,build/$(1)/%.o,$$(CORE) $$(C_TESTS))
	@$$(CC) $$(FLAGS_$(1)) $$^ -o $$@ -pthread -lm

build/$(1)/write-file: $$(patsubst %.c,build/$(1)/%.o,$$(CORE) tests/cross/write_file.c)
	@$$(CC) $$(FLAGS_$(1)) $$^ -o $$@ -pthread -lm
endef
$(foreach variant,plain asan tsan arm musl macos,$(eval $(call VARIANT,$(variant))))

FOR_LINUX := $(shell grep -l __linux__ $(CORE) $(C_TESTS))
build/musl/portable-tests: $(FOR_LINUX) \
		$(patsubst %.c,build/musl/%.o,$(filter-out $(FOR_LINUX),$(CORE) $(C_TESTS)))
	@$(CC) $(C_FLAGS) $(WARNINGS) $(FLAGS_musl) -U__linux__ $^ -o $@ -pthread -lm

# The headers of Python and NumPy for macOS.
MACOS_PYTHON := build/tools/macos-python
$(MACOS_PYTHON)/ready: | build/tools/zig/ready
	rm -rf $(@D)
	CONDA_OVERRIDE_OSX=14.0 micromamba create -q -y -p $(CURDIR)/$(@D) -c conda-forge \
		--platform osx-arm64 --no-deps "python=3.14.*=*_cp314"
	build/tools/zig/bin/pip install --quiet --no-compile --target $(@D)/site --only-binary :all: \
		--platform macosx_14_0_arm64 --python-version 3.14 numpy
	touch $@

$(C_FILES:%.c=build/macos/%.o): build/tools/zig/ready
$(BINDING:%.c=build/macos/%.o): $(MACOS_PYTHON)/ready
$(BINDING:%.c=build/macos/%.o): INCLUDES = -isystem $(MACOS_PYTHON)/include/python3.14 \
	-isystem $(MACOS_PYTHON)/site/numpy/_core/include

build/macos/_core.so: $(patsubst %.c,build/macos/%.o,$(CORE) $(BINDING))
	@$(CC) $(FLAGS_macos) -shared -Wl,-undefined,dynamic_lookup $^ -o $@

# A copy of the package for each sanitizer.
define SANITIZED_PACKAGE
$$(BINDING:%.c=build/$(1)/%.o): INCLUDES = $$(call INCLUDES_OF,$(2)/bin)
$$(BINDING:%.c=build/$(1)/%.o): | $(2)/has-test

build/$(1)/_core.so: $$(patsubst %.c,build/$(1)/%.o,$$(CORE) $$(BINDING))
	@$$(CC) $$(FLAGS_$(1)) -shared $$^ -o $$@ -pthread -lm

package-$(1): build/$(1)/_core.so
	@rm -rf build/$(1)/site && mkdir build/$(1)/site && cp -Rp tensorlib build/$(1)/site
	@rm -f build/$(1)/site/tensorlib/*.so && cp $$< build/$(1)/site/tensorlib
endef
$(foreach variant,asan tsan,$(eval $(call SANITIZED_PACKAGE,$(variant),.venv)))

FLAGS_free-asan := $(FLAGS_asan) -DTL_FREE_THREADED
FLAGS_free-tsan := $(FLAGS_tsan) -DTL_FREE_THREADED
$(foreach variant,free-asan free-tsan,$(eval $(call VARIANT,$(variant))))
$(foreach variant,free-asan free-tsan,$(eval $(call SANITIZED_PACKAGE,$(variant),$(FREE))))

build/fuzz/%.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	@clang $(C_FLAGS) $(WARNINGS) -O1 -g -fsanitize=fuzzer-no-link,address,undefined \
		-fno-sanitize-recover=all -c $< -o $@

# No parser reduces, and instrumenting these would take as long as all the rest.
build/fuzz/csrc/kernels/fold_%.o: csrc/kernels/fold_%.c $(HEADERS)
	@mkdir -p $(@D)
	@clang $(C_FLAGS) $(WARNINGS) -c $< -o $@

build/fuzz/fuzz_%: build/fuzz/tests/fuzz/fuzz_%.o $(CORE:%.c=build/fuzz/%.o)
	@clang -fsanitize=fuzzer,address,undefined $^ -o $@ -pthread -lm

# What the checks compile without .venv, for .ci/run to build while the first tests run.
c-programs: $(foreach variant,asan tsan arm musl,build/$(variant)/core-tests) \
	build/musl/portable-tests build/arm/write-file $(FUZZERS:tests/fuzz/%.c=build/fuzz/%)
