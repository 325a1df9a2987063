# One receipt a node, on k3s or any other Kubernetes. See docs/proofs.md.
#
# Put your image's name and digest in both places below, then:
#   kubectl apply -f prove.yaml
#   kubectl -n deny-gate-proofs rollout status daemonset/prove --timeout=5m   # a refused launch never gets ready
#   mkdir -p receipts
#   kubectl -n deny-gate-proofs get pods --no-headers -o custom-columns=:.metadata.name,:.spec.nodeName |
#     while read -r pod node; do kubectl -n deny-gate-proofs logs "$pod" >"receipts/$node.json"; done
#   kubectl delete -f prove.yaml
#   imgtool receipts receipts --boxes NODE1,NODE2,NODE3 --accept-declared-egress
apiVersion: v1
kind: Namespace
metadata:
  name: deny-gate-proofs
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: no-network
  namespace: deny-gate-proofs
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: prove
  namespace: deny-gate-proofs
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: deny-gate-proofs}
  # The proofs take a few seconds, and rollout status should end after them.
  minReadySeconds: 30
  template:
    metadata:
      labels: {app.kubernetes.io/name: deny-gate-proofs}
    spec:
      # Tainted nodes too, since an agent's pod may tolerate them.
      tolerations:
        - operator: Exists
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: prove
          image: registry.example.com/acme/sandbox@sha256:0000000000000000000000000000000000000000000000000000000000000000
          # args, never command, which would replace the entrypoint.
          args:
            - /opt/deny-gate/bin/deny-gate-proofs
            - --box=$(NODE_NAME)
            - --image=registry.example.com/acme/sandbox@sha256:0000000000000000000000000000000000000000000000000000000000000000
            - --hold
          env:
            - {name: SANDBOX_EGRESS, value: external}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: workspace, mountPath: /sandbox/workspaces}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: workspace, emptyDir: {}}
