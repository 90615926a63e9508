# One image for Prefect's server and workers, Dask's scheduler and workers, and the command.
# From the repository's root: docker build -f deploy/Dockerfile -t bregdask:0.4.0 .
ARG BASE_IMAGE=python:3.13-slim
FROM ${BASE_IMAGE}

# The installed packages are read-only to the user, so Prefect's server writes under its home.
ENV DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_UI_STATIC_DIRECTORY=/home/bregdask/.prefect-ui \
    PYTHONUNBUFFERED=1
WORKDIR /home/bregdask

# The dependencies have a layer of their own, which a change to the source leaves as it is.
COPY pyproject.toml constraints.txt /src/
RUN python -c "import tomllib; p = tomllib.load(open('/src/pyproject.toml', 'rb'))['project']; \
e = p['optional-dependencies']; print(*p['dependencies'], *e['formats'], *e['s3'], sep='\n')" > /src/needs \
    && pip install --no-cache-dir --constraint /src/constraints.txt --requirement /src/needs \
    && useradd --uid 1000 bregdask && mkdir .prefect && chown -R bregdask: .

COPY . /src
# With -P the script takes the installed package, beside which Numba keeps what it compiles.
RUN pip install --no-cache-dir --no-deps /src && python -P /src/deploy/compile_kernels.py

USER 1000
CMD ["bregdask", "--help"]
