# One image for the command line and the workers of Beam and Dask, so that their versions match.
# Build it from the repository's root:  docker build -f deploy/Dockerfile --target genbags -t IMAGE .
# `--target flink` adds Beam's Flink job server, and `--target dataflow` the Flex Template's launcher.
ARG BEAM_VERSION=2.78.0
ARG FLINK_VERSION=1.20

FROM docker.io/apache/beam_python3.11_sdk:${BEAM_VERSION} AS beam
FROM gcr.io/dataflow-templates-base/python311-template-launcher-base AS launcher

FROM docker.io/library/python:3.11-slim AS genbags
ARG BEAM_VERSION
COPY --from=beam /opt/apache/beam /opt/apache/beam
# LightGBM needs OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/genbags
COPY setup.py pyproject.toml README.md LICENSE constraints.txt ./
COPY configs configs
COPY genbags genbags
COPY llp_core llp_core
COPY pipelines pipelines
RUN pip install --no-cache-dir --constraint constraints.txt ".[dask,gcp,s3]" "apache-beam==${BEAM_VERSION}" && rm -rf ./*
RUN /usr/sbin/useradd --uid 65532 --create-home genbags
# Otherwise each Beam worker would make a virtual environment under /opt, which only root can write to.
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1 HOME=/home/genbags
USER 65532
WORKDIR /home/genbags
ENTRYPOINT ["/opt/apache/beam/boot"]

# Dataflow mounts folders that only root can write to, in the launcher and in each worker.
FROM genbags AS dataflow
USER root
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher
COPY deploy/dataflow/template.py /opt/genbags/template.py
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/genbags/template.py

FROM docker.io/library/maven:3-eclipse-temurin-17 AS job-server
ARG BEAM_VERSION
ARG FLINK_VERSION
RUN mvn --batch-mode dependency:copy -DoutputDirectory=/jars \
    -Dartifact=org.apache.beam:beam-runners-flink-${FLINK_VERSION}-job-server:${BEAM_VERSION}

FROM genbags AS flink
COPY --from=job-server /jars/*.jar /opt/genbags/flink-job-server.jar
