# A model with hotrowd as its sidecar, on one GPU. It needs Kubernetes 1.34 and NVIDIA's DRA driver:
# a request for nvidia.com/gpu would give each container a GPU of its own.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
---
# The tables and their writes outlast the pod. Allow four times their size.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: hotrow-state
spec:
  accessModes: [ReadWriteOncePod]
  resources:
    requests:
      storage: 64Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: ranker
spec:
  securityContext:
    runAsNonRoot: true
    fsGroup: 65532 # Both containers get this group, and so may open the socket.
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile:
      type: RuntimeDefault
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: one-gpu
  volumes:
    - name: socket
      emptyDir: {}
    - name: state
      persistentVolumeClaim:
        claimName: hotrow-state

  # As a sidecar it is ready before the model starts, and stops after it.
  initContainers:
    - name: hotrowd
      image: hotrow:0.2.0 # Yours, from `./run image`.
      restartPolicy: Always
      args: [--backend, cuda, --metrics, "0.0.0.0:9464"]
      workingDir: /var/lib/hotrow
      ports:
        - name: http
          containerPort: 9464
      startupProbe: # Up to an hour for the tables to load.
        httpGet: {path: /readyz, port: http}
        periodSeconds: 1
        failureThreshold: 3600
      readinessProbe:
        httpGet: {path: /readyz, port: http}
      livenessProbe:
        httpGet: {path: /healthz, port: http}
      resources:
        limits:
          memory: 24Gi # The daemon keeps under it, and answers out_of_memory.
        claims:
          - name: gpu
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        - {name: socket, mountPath: /run/hotrow}
        - {name: state, mountPath: /var/lib/hotrow}

  containers:
    - name: model
      image: ranker:1 # Yours, with the Python package or libhotrow.
      resources:
        claims:
          - name: gpu
      securityContext:
        runAsUser: 1000
        allowPrivilegeEscalation: false
      volumeMounts:
        - {name: socket, mountPath: /run/hotrow}
