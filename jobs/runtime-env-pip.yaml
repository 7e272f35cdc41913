# For nodes that have only Ray. Each installs the pinned dependencies once, which takes some minutes.
working_dir: .
excludes: [.git, .venv, results, tests, docs, benchmarks]
pip:
  - -c ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/constraints.txt
  - ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}
config:
  setup_timeout_seconds: 1800
