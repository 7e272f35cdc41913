# For nodes that have the dependencies: cluster/Dockerfile's image, or cluster/local_cluster.py.
# The checkout is uploaded, less these and what .gitignore lists.
working_dir: .
excludes: [.git, .venv, results, tests, docs, benchmarks]
