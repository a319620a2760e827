# A session cluster for the Flink Kubernetes Operator 1.11 or later, with genbags' image beside each TaskManager.
# Each submission leaks some of the JobManager's memory, so create the cluster for a run and delete it after.
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata:
  name: genbags
spec:
  image: flink:1.20-java17
  flinkVersion: v1_20
  serviceAccount: flink
  flinkConfiguration:
    taskmanager.numberOfTaskSlots: "2"
    restart-strategy.type: fixed-delay
    restart-strategy.fixed-delay.attempts: "3"
  podTemplate: # the operator merges it into the JobManager's pod and each TaskManager's
    apiVersion: v1
    kind: Pod
    metadata:
      name: genbags-flink
    spec:
      # 9999 is the user of Flink's image.
      securityContext: {runAsNonRoot: true, runAsUser: 9999, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: flink-main-container
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  jobManager:
    resource: {cpu: 1, memory: 2048m}
  taskManager:
    resource: {cpu: 1, memory: 2048m}
    podTemplate:
      apiVersion: v1
      kind: Pod
      metadata:
        name: genbags-task-manager
      spec:
        containers:
          - name: flink-main-container
          - name: python-workers
            image: registry.example.com/genbags:0.4.0
            securityContext: {runAsUser: 65532, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
            args: [--worker_pool]
            ports:
              - containerPort: 50000
            envFrom:
              - secretRef: {name: genbags-storage}
            resources:
              requests: {cpu: "2", memory: 4Gi}
---
# The worker pool runs any code that it is sent. Only the cluster's own pods may reach a TaskManager's.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: genbags-task-managers
spec:
  podSelector:
    matchLabels: {app: genbags, component: taskmanager}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: genbags}
---
# The JobManager runs any jar that it is sent. Besides the cluster, only the driver and the operator reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: genbags-job-manager
spec:
  podSelector:
    matchLabels: {app: genbags, component: jobmanager}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: genbags}
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: genbags-driver}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: flink-kubernetes-operator}
      ports:
        - port: 8081
