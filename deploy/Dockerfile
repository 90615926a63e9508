# One image for Prefect's server and workers, Dask's scheduler and workers, and the command.
# From the repository's root: docker build -f deploy/Dockerfile -t bregdask:0.4.0 .
FROM python:3.13-slim

ENV DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PYTHONUNBUFFERED=1

COPY pyproject.toml constraints.txt README.md LICENSE deploy/compile_kernels.py /src/
COPY bregdask /src/bregdask
COPY flows /src/flows
# With -P the script takes the installed package, beside which Numba keeps what it compiles.
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[s3]" \
    && python -P /src/compile_kernels.py \
    && useradd --create-home --uid 1000 bregdask

USER 1000
WORKDIR /home/bregdask
# The installed packages are read-only to this user, so Prefect's server writes under its home.
ENV PREFECT_UI_STATIC_DIRECTORY=/home/bregdask/.prefect-ui
RUN mkdir .prefect

CMD ["bregdask", "--help"]
