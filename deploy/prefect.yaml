# A nightly evaluation for the work pool "bregdask", whose workers have bregdask installed.
# `prefect deploy --all` fills in the BREGDASK_ variables. Workers start in a temporary folder,
# so give absolute paths or URLs.
name: bregdask
pull: []

deployments:
  - name: nightly-on-pool
    entrypoint: bregdask_flows.evaluate
    work_pool:
      name: bregdask
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    # A run cancels itself if the previous one is still going. Prefect's own limit would stay taken
    # after a reboot.
    concurrency_limit: null
    parameters:
      sources: ["{{ $BREGDASK_SOURCE }}"]
      label: "{{ $BREGDASK_LABEL }}"
      measures: [cosine, euclidean, angle-tv]
      out: "{{ $BREGDASK_RESULTS }}"
      dated: true
      scheduler: "{{ $BREGDASK_SCHEDULER }}" # unset: the worker's own cores
