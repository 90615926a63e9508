# One image for Prefect's server and workers, Dask's scheduler and workers, and the command.
# From the repository's root: docker build -f deploy/Dockerfile -t bregdask:0.2.0 .
FROM python:3.13-slim

ENV DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PYTHONUNBUFFERED=1

COPY pyproject.toml README.md LICENSE /src/
COPY bregdask /src/bregdask
COPY flows /src/flows
RUN pip install --no-cache-dir "/src[s3]" \
    && useradd --create-home --uid 1000 bregdask

USER 1000
WORKDIR /home/bregdask
# The installed packages are read-only to this user, so Prefect and Numba write under its home.
ENV NUMBA_CACHE_DIR=/home/bregdask/.numba \
    PREFECT_UI_STATIC_DIRECTORY=/home/bregdask/.prefect-ui
RUN mkdir .prefect

CMD ["bregdask", "--help"]
