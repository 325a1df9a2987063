# A keeper, and an agent whose only way out is that keeper. See docs/keeper.md.
#
# Replace the image and the policy, then create the two secrets and apply this file:
#   kubectl create namespace agents --save-config
#   kubectl -n agents create secret generic keeper-token --from-literal=token="$(openssl rand -hex 32)"
#   kubectl -n agents create secret generic keeper-credentials --from-file=token.txt
#   kubectl apply -f keeper.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: agents
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agents-reach-only-the-keeper
  namespace: agents
spec:
  # Every pod but the keeper, so that a forgotten label opens nothing. DNS is closed too.
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: NotIn, values: [deny-gate-keeper]}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: deny-gate-keeper}
      ports:
        - {protocol: TCP, port: 8686}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: keeper-serves-only-agents
  namespace: agents
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: deny-gate-keeper}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: agent}
      ports:
        - {protocol: TCP, port: 8686}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: keeper-policy
  namespace: agents
data:
  policy.yaml: |
    version: 1
    repositories:
      - url: https://git.example.com/acme/app.git
        credential: {file: /etc/keeper/credentials/token.txt}
    egress:
      allow: [api.example.com:443]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: keeper-audit
  namespace: agents
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: keeper
  namespace: agents
spec:
  selector: {app.kubernetes.io/name: deny-gate-keeper}
  ports:
    - {name: keeper, port: 8686}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: keeper
  namespace: agents
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: deny-gate-keeper}
  template:
    metadata:
      labels: {app.kubernetes.io/name: deny-gate-keeper}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: keeper
          image: registry.example.com/acme/sandbox:latest
          command: [/opt/deny-gate/bin/deny-gate-keeper]
          args:
            - --policy=/etc/keeper/policy/policy.yaml
            - --listen=:8686
            - --token-file=/etc/keeper/token/token
            - --audit=/var/log/keeper/audit.jsonl
            - --state=/var/cache/keeper
          ports:
            - {name: keeper, containerPort: 8686}
          readinessProbe:
            tcpSocket: {port: keeper}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/keeper/policy, readOnly: true}
            - {name: token, mountPath: /etc/keeper/token, readOnly: true}
            - {name: credentials, mountPath: /etc/keeper/credentials, readOnly: true}
            - {name: audit, mountPath: /var/log/keeper}
            - {name: state, mountPath: /var/cache/keeper}
      volumes:
        - {name: policy, configMap: {name: keeper-policy}}
        - {name: token, secret: {secretName: keeper-token}}
        - {name: credentials, secret: {secretName: keeper-credentials}}
        - {name: audit, persistentVolumeClaim: {claimName: keeper-audit}}
        - {name: state, emptyDir: {}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: agent
  namespace: agents
spec:
  template:
    metadata:
      labels: {app.kubernetes.io/name: agent}
    spec:
      # Until the keeper is ready the entrypoint exits 12, and the Job tries again.
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: registry.example.com/acme/sandbox:latest
          # args, never command, which would replace the entrypoint.
          args: [git, clone, "https://git.example.com/acme/app.git"]
          env:
            - {name: SANDBOX_EGRESS, value: external}
            # The Service's address needs no DNS. The brackets suit IPv4 and IPv6.
            - {name: SANDBOX_KEEPER, value: "[$(KEEPER_SERVICE_HOST)]:$(KEEPER_SERVICE_PORT)"}
            - name: SANDBOX_KEEPER_TOKEN
              valueFrom:
                secretKeyRef: {name: keeper-token, key: token}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
