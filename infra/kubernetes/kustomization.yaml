# Push the image to your registry, name it below, and then:
#   kubectl create secret docker-registry spillflow-registry --docker-server=... \
#     --docker-username=... --docker-password=...
#   kubectl apply --kustomize infra/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [common.yaml, dask-cluster.yaml]
images:
  - {name: spillflow, newName: registry.example.com/spillflow, newTag: "1"}
