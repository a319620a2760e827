# Retrains each morning on the last complete window. A missed window is not made up: run it with --window.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: genbags-retrain
spec:
  schedule: "0 6 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  jobTemplate:
    spec:
      activeDeadlineSeconds: 43200
      backoffLimit: 40 # the pauses grow to six minutes, so late data (4) has over three hours to come
      podFailurePolicy:
        rules:
          - action: FailJob # a faulty config (2) or a rejected model (3) would only fail again
            onExitCodes: {containerName: genbags, operator: In, values: [2, 3]}
      template:
        spec:
          restartPolicy: Never
          securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: genbags
              image: registry.example.com/genbags:0.4.0
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
              command: [genbags]
              args:
                - --log-format=json
                - retrain
                - s3://my-bucket/config.yaml
                - --registry=s3://my-bucket/registry
              envFrom:
                - secretRef: {name: genbags-storage}
              resources:
                requests: {cpu: "2", memory: 4Gi}
