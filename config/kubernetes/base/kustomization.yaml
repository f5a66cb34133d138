# kubectl apply -k config/kubernetes/base
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
  - models.yaml
labels:
  - pairs:
      app.kubernetes.io/name: savedserve
    includeSelectors: true
images:
  - name: savedserve
    newName: savedserve # where you pushed it
    newTag: 0.1.0
