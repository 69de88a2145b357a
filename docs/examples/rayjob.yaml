# One scan on a cluster that KubeRay makes for it and then removes. Needs KubeRay 1.6. For the image, see ../clusters.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: curvescan
spec:
  entrypoint: curvescan scan s3://my-corpus/crawl --output s3://my-results/crawl --device cuda --group-by url
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # a new attempt resumes
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          serviceAccountName: curvescan  # which holds the right to the buckets
          containers:
            - name: head
              image: my-registry/curvescan:0.1.0
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: curvescan
            containers:
              - name: worker
                image: my-registry/curvescan:0.1.0
                resources:
                  limits: {cpu: "7", memory: 24Gi, nvidia.com/gpu: "1"}
