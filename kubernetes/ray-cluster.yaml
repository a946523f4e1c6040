# A Ray cluster for bp that scales from no worker to 512 cores and 8 GPUs. It needs KubeRay 1.6 or later.
# Put in your own images and MLflow server; docs/cluster.md has the rest.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: bp-project
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 50Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: bp
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token  # KubeRay makes the token, keeps it in a secret and gives it to every pod
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 60

  # bp's driver runs here, with your files and its unfinished jobs on a volume. It trains nothing.
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        restartPolicy: Never
        securityContext: &user {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
        containers:
          - name: ray-head
            image: &image YOUR_REGISTRY/bp:YOUR_TAG
            workingDir: /project
            env:
              - {name: MLFLOW_TRACKING_URI, value: "http://YOUR_MLFLOW:5000"}
              - &no-stats {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              - &no-report {name: RAY_USAGE_STATS_REPORT_URL, value: disabled}
            resources:
              requests: &head {cpu: "4", memory: 16Gi}
              limits: *head
            volumeMounts:
              - {name: project, mountPath: /project}
        volumes:
          - name: project
            persistentVolumeClaim: {claimName: bp-project}

  workerGroupSpecs:
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 64
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          securityContext: *user
          containers:
            - name: ray-worker
              image: *image
              env: [*no-stats, *no-report]
              resources:
                requests: &cpu {cpu: "8", memory: 16Gi}
                limits: *cpu

    - groupName: gpu
      labels: {bp/kept-for: gpu}  # so that a large sweep on CPUs does not start these for their cores
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          securityContext: *user
          containers:
            - name: ray-worker
              image: YOUR_REGISTRY/bp-gpu:YOUR_TAG
              env: [*no-stats, *no-report]
              resources:
                requests: &gpu {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                limits: *gpu
