# What the pods of runs and of the Dask cluster both need.
apiVersion: v1
kind: ServiceAccount
metadata: {name: spillflow}
# No pod calls the Kubernetes API. Annotate this account to give the pods a cloud role.
automountServiceAccountToken: false
imagePullSecrets:
  - name: spillflow-registry
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: spillflow-data}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 500Gi}
