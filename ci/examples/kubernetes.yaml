# A namespace for imgtool run --engine kubernetes, and the least that its user must be allowed.
# Replace USER, then apply this file as an administrator. See docs/kubernetes.md.
apiVersion: v1
kind: Namespace
metadata:
  name: agents
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# Keeps an agent closed in if somebody deletes its run's own policy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: agents-reach-nothing-else, namespace: agents}
spec:
  podSelector:
    matchLabels: {dev.deny-gate.role: agent}
  policyTypes: [Ingress, Egress]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: imgtool, namespace: agents}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]} # get is for WebSockets
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [secrets, configmaps, services], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: imgtool, namespace: agents}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: imgtool}
subjects: [{kind: User, name: USER}]
---
# Only imgtool prove needs these two.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: imgtool-prove}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: imgtool-prove}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: imgtool-prove}
subjects: [{kind: User, name: USER}]
