# Untried: this image has never been built. From the root of Proctor's clone:
#   docker build -f examples/kuberay/Dockerfile -t registry.example.com/proctor:1 .
FROM python:3.12-slim

# Agents see this image's /usr, so add the programs that your tasks need. KubeRay's health checks may use wget.
RUN apt-get update && apt-get install -y --no-install-recommends bubblewrap git wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /opt/proctor/
COPY src /opt/proctor/src
# KubeRay submits a job through Ray's dashboard, which is in `ray[default]`.
RUN pip install --no-cache-dir "/opt/proctor[ray]" "ray[default]==2.61.0"

RUN useradd --create-home --uid 1000 proctor
USER 1000
WORKDIR /home/proctor
