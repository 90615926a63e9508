# Prefect, Dask and an S3 store on one machine. It evaluates s3://bregdask/data/*.csv every night.
# Set S3_ACCESS_KEY and S3_SECRET_KEY to values of your own, and BREGDASK_LABEL to the label column.
# BASE_IMAGE, BREGDASK_IMAGE and S3_IMAGE may name other images.
# Only Prefect's UI and the store are published, on loopback. Dask's ports are never published.
name: bregdask

x-environment: &environment
  PREFECT_API_URL: http://prefect-server:4200/api
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?choose an access key for the store}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?choose a secret key for the store}
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_EC2_METADATA_DISABLED: "true"

x-bregdask: &bregdask
  image: ${BREGDASK_IMAGE:-bregdask:0.4.0}
  pull_policy: never
  init: true
  restart: unless-stopped
  environment: *environment

services:
  s3:
    image: ${S3_IMAGE:-chrislusf/seaweedfs:4.18}
    # Only the S3 gateway, which asks for the keys, listens beyond this container.
    command: server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0 -volume.max=0 -master.volumeSizeLimitMB=1024 -master.telemetry=false
    restart: unless-stopped
    environment: *environment
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]

  prefect-server:
    <<: *bregdask
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: [BASE_IMAGE]
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PREFECT_UI_API_URL: http://127.0.0.1:4200/api
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/home/bregdask/.prefect"]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 10s
      start_period: 2m

  prefect-worker:
    <<: *bregdask
    command: prefect worker start --pool bregdask --type process
    depends_on:
      prefect-server: { condition: service_healthy }

  dask-scheduler:
    <<: *bregdask
    command: dask scheduler --host 0.0.0.0 --port 8786 --no-dashboard

  dask-worker:
    <<: *bregdask
    command: dask worker tcp://dask-scheduler:8786 --nthreads 2 --memory-limit 4GB --no-dashboard
    deploy: { replicas: 2 }
    depends_on: [dask-scheduler]

  # These two run once. Each starts again until what it needs is up.
  bucket:
    <<: *bregdask
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('bregdask', exist_ok=True)"]
    restart: on-failure
    depends_on: [s3]

  deploy:
    <<: *bregdask
    command: prefect --no-prompt deploy --all
    restart: on-failure
    environment:
      <<: *environment
      BREGDASK_SOURCE: s3://bregdask/data/*.csv
      BREGDASK_LABEL: ${BREGDASK_LABEL:?name the label column}
      BREGDASK_RESULTS: s3://bregdask/results/nightly
      BREGDASK_SCHEDULER: tcp://dask-scheduler:8786
    volumes: ["./prefect.yaml:/home/bregdask/prefect.yaml:ro"]
    depends_on: [prefect-worker]

volumes:
  prefect:
  s3:
