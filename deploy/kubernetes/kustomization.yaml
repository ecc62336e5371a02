apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [daemons.yaml, network.yaml]
labels:
  - pairs: {app.kubernetes.io/name: cachecanal}
    includeSelectors: true
images:
  - name: cachecanal
    newName: registry.example.com/cachecanal # where you pushed the image
    newTag: latest
# The map's name has a hash of the file, so a change restarts the daemons, one at a time.
configMapGenerator:
  - name: cachecanal
    files: [cachecanal.yaml]
