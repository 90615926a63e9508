# A Dask cluster for the Dask Kubernetes operator. Push the image of the Dockerfile to your
# registry and name it below. The secret "bregdask-storage" holds the object store's AWS_ variables.
# Jobs in the same namespace reach it with --scheduler tcp://bregdask-scheduler:8786.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: bregdask
spec:
  scheduler:
    spec:
      securityContext: { runAsNonRoot: true }
      containers:
        - name: scheduler
          image: bregdask:0.4.0
          args: [dask, scheduler, --port, "8786", --dashboard-address, ":8787"]
          ports:
            - { name: tcp-comm, containerPort: 8786, protocol: TCP }
            - { name: http-dashboard, containerPort: 8787, protocol: TCP }
          readinessProbe:
            httpGet: { port: http-dashboard, path: /health }
            periodSeconds: 10
          resources:
            requests: { cpu: "1", memory: 2Gi }
    service:
      type: ClusterIP # Whoever reaches a Dask port can run code: never a NodePort or LoadBalancer.
      selector:
        dask.org/cluster-name: bregdask
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
  worker:
    replicas: 4
    spec:
      securityContext: { runAsNonRoot: true }
      containers:
        - name: worker
          image: bregdask:0.4.0
          # The operator sets DASK_WORKER_NAME and DASK_SCHEDULER_ADDRESS.
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "4", --memory-limit, 7GiB]
          envFrom:
            - secretRef: { name: bregdask-storage }
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { memory: 8Gi }
