# Sends the graphs of one run to the cluster of session.yaml, and solves and trains in this pod.
apiVersion: batch/v1
kind: Job
metadata:
  name: genbags-flink-run
spec:
  backoffLimit: 2
  podFailurePolicy:
    rules:
      - action: FailJob # bad input would only be refused again
        onExitCodes: {containerName: genbags, operator: In, values: [2]}
  template:
    metadata:
      labels: {app.kubernetes.io/name: genbags-driver} # see the JobManager's NetworkPolicy
    spec:
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: genbags
          image: registry.example.com/genbags:0.4.0 # built with --target flink
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          command: [genbags]
          args:
            - --log-format=json
            - run
            - s3://my-bucket/config.yaml
            - --out=s3://my-bucket/runs/first
            - --runner=FlinkRunner
            - --flink_master=genbags-rest:8081
            - --flink_version=1.20
            - --flink_job_server_jar=/opt/genbags/flink-job-server.jar
            - --flink_submit_uber_jar
            - --parallelism=4
            - --environment_type=EXTERNAL
            - --environment_config=localhost:50000
            - --sdk_location=container
          envFrom:
            - secretRef: {name: genbags-storage}
          resources:
            requests: {cpu: "2", memory: 4Gi}
