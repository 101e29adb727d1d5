apiVersion: v1
kind: PersistentVolume
metadata: {name: shared}
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 10Gi}
  claimRef: {namespace: default, name: shared}
  hostPath: {path: /run/cluster/shared, type: Directory}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: default, name: shared}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
  volumeName: shared
