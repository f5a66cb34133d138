# kubectl apply -k config/kubernetes/gpu, with an image built from the Dockerfile's `gpu` target.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
# The base's image, whatever it is called there, with `-gpu` after its tag.
replacements:
  - source: { kind: Deployment, fieldPath: metadata.annotations.image-suffix }
    targets:
      - select: { kind: Deployment }
        fieldPaths: ["spec.template.spec.containers.[name=savedserve].image"]
        options: { delimiter: "-", index: 99 } # past the last part, so it is added
patches:
  - path: deployment.yaml
  # With `auto`, a pod whose GPU is missing or lost would go on serving from its CPUs.
  - target: { kind: Deployment }
    patch: |
      - { op: add, path: /spec/template/spec/containers/0/args/-, value: --device=cuda }
  # CPU use says little about a GPU's load.
  - patch: |
      $patch: delete
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata:
        name: savedserve
