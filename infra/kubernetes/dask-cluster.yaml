# A Dask cluster of one GPU for each worker pod, across nodes. Runs join it with
#   cluster: {address: "tcp://spillflow-scheduler:8786"}
# Runs and workers need the same image, which kustomization.yaml names.
apiVersion: v1
kind: Service
metadata: {name: spillflow-scheduler}
spec:
  selector: {app: spillflow, role: scheduler}
  ports:
    - {name: scheduler, port: 8786}
    - {name: dashboard, port: 8787}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: spillflow-scheduler}
spec:
  selector:
    matchLabels: {app: spillflow, role: scheduler}
  template:
    metadata:
      labels: {app: spillflow, role: scheduler}
    spec:
      serviceAccountName: spillflow
      containers:
        - name: scheduler
          image: spillflow
          args: [dask, scheduler, --port, "8786", --dashboard-address, ":8787"]
          readinessProbe:
            tcpSocket: {port: 8786}
          resources:
            requests: {cpu: "1", memory: 4Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: spillflow-workers}
spec:
  replicas: 2
  selector:
    matchLabels: {app: spillflow, role: worker}
  template:
    metadata:
      labels: {app: spillflow, role: worker}
    spec:
      serviceAccountName: spillflow
      securityContext: {fsGroup: 1000}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: spillflow
          args:
            - dask
            - cuda
            - worker
            - tcp://spillflow-scheduler:8786
            - --nthreads=8
            - --rmm-pool-size=0.8
            - --device-memory-limit=0.54
            - --memory-limit=56GB
            - --local-directory=/spill
          env:
            - {name: CUDF_PER_THREAD_STREAM, value: "1"}
            - {name: CUDA_DEVICE_MAX_CONNECTIONS, value: "32"}
            - {name: LIBCUDF_KERNEL_PINNED_COPY_THRESHOLD, value: "1048576"}
            - {name: LIBCUDF_ALLOCATE_HOST_AS_PINNED_THRESHOLD, value: "1048576"}
            - {name: KVIKIO_NTHREADS, value: "16"}
            - {name: KVIKIO_TASK_SIZE, value: "2097152"}
            - {name: KVIKIO_BOUNCE_BUFFER_SIZE, value: "2097152"}
            - {name: LIBCUDF_PINNED_POOL_SIZE, value: "268435456"}
            - {name: LIBCUDF_PINNED_POOL_MAX_SIZE, value: "1073741824"}
          resources:
            requests: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
            limits: {memory: 64Gi, nvidia.com/gpu: "1"}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: spill, mountPath: /spill}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: spillflow-data}
        - name: spill
          emptyDir: {}
---
# Dask has no login, so only Spillflow's own pods may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: spillflow}
spec:
  podSelector:
    matchLabels: {app: spillflow}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: spillflow}
