# Every target creates the environment that it needs. Python 3.11 or later installs the pinned versions.
PYTHON ?= python3
PYTEST_FLAGS ?= -n auto
# The tests that drive one part at a time, and install nothing.
FAST = tests/judge tests/oracle tests/graph tests/edits tests/inputs tests/passes tests/search tests/subjects \
	tests/formats tests/cli/test_options.py tests/cli/test_statuses.py tests/jobs/test_identity.py \
	tests/jobs/test_rewrites.py tests/backends/test_log_forms.py tests/test_api.py tests/test_layout.py \
	--ignore tests/judge/test_verdicts.py
WEB = .venv/node_modules/onnxruntime-web/package.json

.PHONY: compiled demo test test-fast test-all lint test-gpu test-windows bench clean

demo: .venv-demo/installed
	.venv-demo/bin/onnx-reduce demo

test: compiled $(WEB)
	.venv/bin/python -m pytest $(PYTEST_FLAGS)

test-fast: compiled
	.venv/bin/python -m pytest $(PYTEST_FLAGS) $(FAST)

test-all: compiled $(WEB)
	OPERATOR_TESTS=all .venv/bin/python -m pytest $(PYTEST_FLAGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

test-gpu: .venv-gpu/installed
	.venv-gpu/bin/python -m pytest -m gpu

# The Windows build of Python under Wine, with the wheel installed. It needs wine and micromamba.
test-windows: compiled
	rm -rf build dist
	.venv/bin/python -m pip wheel -q --no-deps -w dist .
	tests/windows/make-python.sh .venv-windows dist/*.whl -c constraints.txt \
		onnxruntime tensorrt-rtx-cu13==1.7.1.116
	WINDOWS_PYTHON=$(CURDIR)/.venv-windows/python .venv/bin/python -m pytest tests/windows

bench: compiled
	.venv/bin/python -m pip install -q -c constraints.txt matplotlib
	.venv/bin/python -m benchmarks $(BENCH_FLAGS)

# Workers start by the thousand, and the environment may forbid them to cache their bytecode.
compiled: .venv/installed
	.venv/bin/python -m compileall -q reducer strategies

# Without npm, the browser's tests are skipped.
$(WEB): | .venv/installed
	-npm install --silent --prefix .venv --ignore-scripts --no-audit --no-fund onnxruntime-web@1.31.1

clean:
	rm -rf .venv .venv-demo .venv-gpu .venv-windows build dist demo-repro *.egg-info

.venv/installed: EXTRAS = cpu,rtx,onnxsim,onnxslim,onnxoptimizer,onnxscript,fp16,ray,qnn,web,dev
# Without its dependencies, which are numpy and a package that sends usage data.
.venv/installed: ALONE = openvino
.venv-demo/installed: EXTRAS = cpu
.venv-gpu/installed: EXTRAS = gpu,webgpu,dev

%/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install -q -c constraints.txt -e ".[$(EXTRAS)]"
	$(if $(ALONE),$*/bin/python -m pip install -q -c constraints.txt --no-deps $(ALONE))
	touch $@
