# What the test adds to deploy/compose.yaml: a third worker, two clients, and a cluster with TLS.
x-like-a-worker: &host
  extends: { file: compose.yaml, service: dask-scheduler }

x-tls: &tls
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "true"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: ${TLS_CERT}
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: ${TLS_CERT}
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: ${TLS_KEY}
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: ${TLS_CERT}
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: ${TLS_KEY}
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: ${TLS_CERT}
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: ${TLS_KEY}

services:
  s3:
    pull_policy: never
    ports: !reset []
  prefect-server:
    ports: !reset []
  dask-worker:
    deploy: { replicas: 3 }

  client:
    <<: *host
    command: sleep infinity
    environment: { PREFECT_API_URL: "" }
    deploy: { replicas: 2 }

  tls-scheduler:
    <<: *host
    command: dask scheduler --host tls://0.0.0.0:8786 --no-dashboard
    environment: *tls
    profiles: [tls]
  tls-worker:
    <<: *host
    command: dask worker tls://tls-scheduler:8786 --nthreads 1 --no-dashboard
    environment: *tls
    profiles: [tls]
  tls-client:
    <<: *host
    command: sleep infinity
    environment: { <<: *tls, PREFECT_API_URL: "" }
    profiles: [tls]

networks:
  default:
    internal: true
