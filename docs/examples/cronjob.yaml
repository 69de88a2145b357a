# A nightly audit in one pod, which starts its own private Ray. The job fails on an alert (3) and on a fault (1 or 2).
apiVersion: batch/v1
kind: CronJob
metadata:
  name: curvescan-audit
spec:
  schedule: "30 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      podFailurePolicy:  # a second attempt would find nothing new, succeed, and hide the alert
        rules:
          - action: FailJob
            onExitCodes: {operator: In, values: [2, 3]}
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: curvescan
          containers:
            - name: audit
              image: my-registry/curvescan:0.1.0
              command: [curvescan, audit, "s3://my-corpus/crawl", --output, "s3://my-results/audit"]
              args: [--group-by, url, --max-share, "0.05"]
              resources:
                limits: {cpu: "8", memory: 16Gi}
              volumeMounts:
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - {name: shm, emptyDir: {medium: Memory}}
