# Trains on four machines, from bags that `genbags prepare` has written. docs/trainers.md explains it.
apiVersion: batch/v1
kind: Job
metadata:
  name: genbags-train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 12 # a lost pod ends all four, and all four then start again
  podFailurePolicy:
    rules:
      - action: FailJob # bad input would only be refused again
        onExitCodes: {containerName: genbags, operator: In, values: [2]}
  template:
    metadata:
      labels: {app: genbags-trainers}
    spec:
      subdomain: genbags-trainers
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: genbags
          image: registry.example.com/genbags:0.4.0
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          command: [genbags]
          args: [--log-format=json, train, "s3://my-bucket/config.yaml", "--out=s3://my-bucket/runs/first"]
          env:
            - name: INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
            - name: TF_CONFIG # one worker for each of the completions
              value: >-
                {"cluster": {"worker": [
                "genbags-train-0.genbags-trainers:2222", "genbags-train-1.genbags-trainers:2222",
                "genbags-train-2.genbags-trainers:2222", "genbags-train-3.genbags-trainers:2222"]},
                "task": {"type": "worker", "index": $(INDEX)}}
          envFrom:
            - secretRef: {name: genbags-storage}
          resources:
            requests: {cpu: "2", memory: 4Gi, ephemeral-storage: 16Gi}  # 4 GB, and 130 bytes for each row of its share
---
# It gives each pod its name in DNS.
apiVersion: v1
kind: Service
metadata:
  name: genbags-trainers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: genbags-trainers}
---
# TensorFlow's servers run any graph that they are sent. Only the trainers may reach each other.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: genbags-trainers
spec:
  podSelector:
    matchLabels: {app: genbags-trainers}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: genbags-trainers}
      ports:
        - port: 2222
