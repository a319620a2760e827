# A Dask scheduler and its workers, from genbags' own image so that every version matches the driver's.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: genbags-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: genbags-dask, component: scheduler}
  template:
    metadata:
      labels: {app: genbags-dask, component: scheduler}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: scheduler
          image: registry.example.com/genbags:0.4.0
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          command: [dask]
          args: [scheduler, --port=8786, --no-dashboard]
          readinessProbe:
            tcpSocket: {port: 8786}
          resources:
            requests: {cpu: "1", memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: genbags-scheduler
spec:
  selector: {app: genbags-dask, component: scheduler}
  ports:
    - port: 8786
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: genbags-workers
spec:
  replicas: 8
  selector:
    matchLabels: {app: genbags-dask, component: worker}
  template:
    metadata:
      labels: {app: genbags-dask, component: worker}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: registry.example.com/genbags:0.4.0
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          command: [dask]
          args: [worker, "tcp://genbags-scheduler:8786", --nthreads=2, --memory-limit=3GiB, --no-dashboard]
          envFrom:
            - secretRef: {name: genbags-storage}
          resources:
            requests: {cpu: "2", memory: 3Gi}
            limits: {memory: 3Gi}
---
# The scheduler and the workers run any code that they are sent. Only these pods and the driver may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: genbags-dask
spec:
  podSelector:
    matchLabels: {app: genbags-dask}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: genbags-dask}
