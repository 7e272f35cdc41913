# KubeRay: `kubectl apply -f cluster/rayjob.yaml`. docs/clusters.md has the steps, and what to fill in.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: mesa-ray
spec:
  entrypoint: python /opt/mesa-ray/jobs/study.py full --out s3://YOUR_BUCKET/full
  shutdownAfterJobFinishes: true
  backoffLimit: 3 # A retry resumes from the results folder.
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}
    authOptions: {mode: token}
    headGroupSpec:
      serviceType: ClusterIP # The job port is reachable from inside Kubernetes only.
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: ray
              image: &image YOUR_REGISTRY/mesa-ray:0.2.0
              env:
                # With this, `--device auto` asks for the GPU group while it is at zero. Remove it along with that group.
                - {name: MESA_RAY_CAN_START_GPUS, value: "1"}
              envFrom: &credentials
                - secretRef: {name: mesa-ray-storage}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray
                image: *image
                envFrom: *credentials
                resources:
                  limits: {cpu: "16", memory: 32Gi}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray
                image: *image
                envFrom: *credentials
                resources:
                  limits: {cpu: "8", memory: 28Gi, nvidia.com/gpu: "1"}
