# Sends the jobs of one run to the cluster of cluster.yaml, and solves and trains in this pod.
apiVersion: batch/v1
kind: Job
metadata:
  name: genbags-dask-run
spec:
  backoffLimit: 2
  podFailurePolicy:
    rules:
      - action: FailJob # bad input would only be refused again
        onExitCodes: {containerName: genbags, operator: In, values: [2]}
  template:
    metadata:
      labels: {app: genbags-dask, component: driver}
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
            - run
            - s3://my-bucket/config.yaml
            - --out=s3://my-bucket/runs/first
            - --runner=DaskRunner
            - --dask_client_address=tcp://genbags-scheduler:8786
            - --dask_connection_timeout=600
          envFrom:
            - secretRef: {name: genbags-storage}
          resources:
            requests: {cpu: "2", memory: 4Gi}
