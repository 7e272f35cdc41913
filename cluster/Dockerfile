# From the checkout: docker build -f cluster/Dockerfile -t mesa-ray:0.2.0 .
# One image serves every node. torch's Linux wheel brings its own CUDA libraries.
FROM python:3.14-slim-bookworm

# g++ is for compiled training, wget for KubeRay's health probes, and the rest for the cluster launcher.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ wget openssh-client rsync procps \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/mesa-ray
COPY pyproject.toml constraints.txt README.md ./
COPY mesa_ray mesa_ray
COPY tune_configs tune_configs
COPY jobs jobs
RUN pip install --no-cache-dir --constraint constraints.txt . boto3

ENV RAY_USAGE_STATS_ENABLED=0
