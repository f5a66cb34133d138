# kubectl apply -k config/kubernetes/gpu, with an image built from the Dockerfile's `gpu` target.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
images:
  - name: savedserve
    newTag: 0.1.0-gpu
patches:
  - path: deployment.yaml
  # CPU use says little about a GPU's load.
  - patch: |
      $patch: delete
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata:
        name: savedserve
